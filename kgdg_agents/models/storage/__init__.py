"""Model files, and building a model from one."""
