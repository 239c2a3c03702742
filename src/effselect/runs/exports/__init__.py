"""A run in the forms that other stacks read."""
