"""From a document and a history to a reply: search, decide, write, check. No ParlAI."""
