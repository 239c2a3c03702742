"""What scoring and selection need of a model, and the two kinds that offer it: the built-in one and a user's own."""
