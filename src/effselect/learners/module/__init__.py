"""Watching, scoring and replacing the embedding tables of any PyTorch model."""
