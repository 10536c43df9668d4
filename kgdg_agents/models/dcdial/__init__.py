"""DcDial: a semantic encoder, and a causal language model that knows when to use knowledge."""
