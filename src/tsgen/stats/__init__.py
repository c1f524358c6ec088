"""Quantile transforms, period detection and masking, used by both tables and models."""
