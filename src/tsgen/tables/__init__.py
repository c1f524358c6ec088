"""Conversion between user tables (files, DataFrames, arrays) and `Series`."""
