"""Both papers on the one corpus that they share."""
