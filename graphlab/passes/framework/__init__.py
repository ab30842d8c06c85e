"""What several passes share. No module here is a pass."""
