"""What a chat about a document adds to a model. No ParlAI here."""
