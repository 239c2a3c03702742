"""The run folder, prediction from it, and its report."""
