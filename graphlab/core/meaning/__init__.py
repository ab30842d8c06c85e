"""What nodes compute, in terms that hold for every format."""
