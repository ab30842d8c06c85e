"""What each node computes and moves, and how often one run takes it."""
