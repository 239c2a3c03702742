"""Cells as spans of text, and the numbers, times, lists and values that they spell."""
