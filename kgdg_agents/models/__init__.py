"""Plain PyTorch models. Nothing below this package imports ParlAI."""
