"""One module for each check of a synthetic table."""
