"""Knowledge-grounded dialogue models for ParlAI.

Every Python process imports this file at start-up (see `_discovery`), so it imports nothing.
"""
