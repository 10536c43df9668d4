"""Reads the dialogues behind `-t kgdg:file`."""
