"""Putting a body in the place of the node that runs it."""
