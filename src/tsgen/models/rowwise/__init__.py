"""Series sampled autoregressively, one cell at a time. See docs/rowwise.md."""
