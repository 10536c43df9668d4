"""Experiments, reports and manual studies.

`kgdg reproduce` goes from `experiments` through `plan` to `jobs`. `kgdg report` goes from `runs`
through `scores` and `report_tables` to `report`.
"""
