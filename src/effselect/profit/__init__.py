"""PROFIT (Gao et al., 2021), reconstructed: which combinations of fields to keep. See docs/interactions.md."""
