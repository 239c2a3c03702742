"""The steps of `compress_model`. None needs Polars."""
