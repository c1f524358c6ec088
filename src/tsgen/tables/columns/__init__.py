"""Column kinds, one per module."""
