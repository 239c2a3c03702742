"""Each kind of file and table, as named columns of text."""
