"""Statistics of replies. Nothing below this package imports ParlAI."""
