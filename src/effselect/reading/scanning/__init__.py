"""The one pass over the input, shared among ranks, and what it leaves on disk."""
