"""Experiments, reports and manual studies."""
