"""The `flowmatch` model and its components."""
