"""Upgrades of older saved formats."""
