"""Readers of people's own files. Each error names the file, the line and a remedy."""
