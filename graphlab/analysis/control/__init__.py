"""Control edges: where they come from, which are redundant, and what a removal would add."""
