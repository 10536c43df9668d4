"""Teachers, found as `-t kgdg:NAME`.

This folder installs as `kgdg_tasks`. Its own imports are relative, so that mypy can follow them.
"""
