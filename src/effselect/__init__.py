"""Find the feature values that a click model needs."""
