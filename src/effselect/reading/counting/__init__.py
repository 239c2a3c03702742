"""Vocabularies from the training rows, and the encoded dataset that follows."""
