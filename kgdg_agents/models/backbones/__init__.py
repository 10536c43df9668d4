"""Pretrained networks. `pretrained.py` loads them, and each family runs in a file of its own."""
