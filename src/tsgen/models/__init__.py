"""Models: networks, their losses and their training phases."""
