"""Where nodes run, and what crosses between devices."""
