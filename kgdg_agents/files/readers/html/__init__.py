"""Reads HTML. `page.py` is the way in."""
