"""Methods that pick fields for each row anew. They look every value up first, and so save no table rows."""
