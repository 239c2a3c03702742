"""Which rows train, validate and test, with copies of a row kept together."""
