"""Scoring and shrinking the embedding tables of any PyTorch model."""
