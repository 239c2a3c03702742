"""Whole jobs: each chains the stages and publishes one folder."""
