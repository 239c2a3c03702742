"""Giving each value of a trained model the bits that it earns."""
