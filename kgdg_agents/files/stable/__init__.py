"""Splits the documents of training data, by rules that must not change.

People's dialogue files name their gold by the text of these pieces, and their scores are compared
from one release to the next. Better rules belong in the readers that a chat uses.
"""
