"""Compares systems' replies, and writes the tables and the page."""
