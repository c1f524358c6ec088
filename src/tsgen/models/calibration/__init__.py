"""Calibration of a synthetic cohort to the moments of the real one. See docs/rowwise.md."""
