"""A researcher's own package, which docs/build-on-it.md walks through."""
