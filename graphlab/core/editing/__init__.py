"""Proposing changes to a model, and the one place that applies them."""
