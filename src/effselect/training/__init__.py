"""The one training loop, its optimiser, metrics and devices."""
