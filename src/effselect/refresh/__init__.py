"""The stages of `select --previous`, which carries a run forward over newer rows."""
