"""One embedding table for all fields, and the backbones that turn its vectors into a logit."""
