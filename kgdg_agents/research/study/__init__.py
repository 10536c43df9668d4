"""Manual evaluation: blind sheets out, and filled ones back in."""
