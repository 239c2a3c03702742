"""What each column is: label, time, weight, field or ignored."""
