"""Rules (constraints on the rows of a table), one per module."""
