"""Methods that keep or drop whole fields."""
