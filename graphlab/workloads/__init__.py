"""What a model is run on: inputs, their sizes, and machines."""
