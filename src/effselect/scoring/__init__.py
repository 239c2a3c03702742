"""Methods that give each feature value a score."""
