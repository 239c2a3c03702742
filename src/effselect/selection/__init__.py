"""From scores and a budget to a plan, and the search for the smallest plan that passes."""
