"""Inference on whole series with a model that is trained on windows."""
