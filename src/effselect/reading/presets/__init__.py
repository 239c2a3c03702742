"""The public data sets that are read without options."""
