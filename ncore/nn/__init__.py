"""Code shared by all neural networks: array operations, torch helpers and the training loop."""
