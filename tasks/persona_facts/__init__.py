"""Model-written questions about a persona, made from the patterns in `patterns.json`."""
