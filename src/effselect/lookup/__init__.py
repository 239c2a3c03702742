"""From a value's key to its vector in a compressed table. NumPy alone reads it."""
