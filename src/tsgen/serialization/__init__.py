"""Saved models: the archive, the registry of model classes and the migrations."""
