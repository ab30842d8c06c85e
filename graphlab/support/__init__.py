"""Errors, limits, wording and files: what knows nothing of graphs."""
