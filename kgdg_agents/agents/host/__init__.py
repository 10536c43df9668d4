"""All that bends ParlAI, or stands in for one of its parts."""
