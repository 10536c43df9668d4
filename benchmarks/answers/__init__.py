"""Questions on documents: asks them, and fits the weights of the search on a separate set."""
