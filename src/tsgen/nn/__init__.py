"""Plain networks: no training and no Lightning."""
