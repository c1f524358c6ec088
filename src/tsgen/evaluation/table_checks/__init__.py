"""Comparing a synthetic table with a real one."""
