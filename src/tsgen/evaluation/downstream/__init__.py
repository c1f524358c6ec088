"""Downstream tasks that evaluate an imputer by training predictors on its output."""
