"""Metrics that compare sets of windows, and imputation errors on held-out cells."""
