"""Reads the dialogues behind `-t kgdg:file`. Each module imports only those above it:

fields.py    The names that a file may use, and how values such as times are read.
turns.py     The turns inside one record.
layouts.py   A file's records, as transcripts.
cleaning.py  What is left out, the order of turns, who the bot is, and each turn's knowledge.
splits.py    Repeated logs, leakage groups, and train, valid and test.
teacher.py   `read_folds`, which runs these steps, and the teacher.

A file that loads in one release must give the same dialogues and split in the next.
"""
