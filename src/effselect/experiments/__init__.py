"""`compare` and `study`: many trainings on the same splits."""
