"""Numbers as text: units, flags, bounds and durations."""
