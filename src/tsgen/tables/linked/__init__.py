"""Linked tables: one table of subjects, and tables of their events."""
