"""What a model's tensors weigh, and what running it costs."""
