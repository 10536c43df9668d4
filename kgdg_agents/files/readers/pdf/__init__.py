"""Reads PDF. `document.py` is the way in."""
