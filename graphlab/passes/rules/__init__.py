"""Rules: short functions that say what a node can be replaced by. One driver makes them a pass."""
