"""A chat about documents, free of ParlAI. Start at `pipeline.py`."""
