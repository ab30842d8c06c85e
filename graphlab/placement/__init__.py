"""Where nodes run, what crosses devices, and how long a run then takes."""
