"""Disclosure control: what a saved model or a sample may contain about one series."""
