"""Durations in seconds."""

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 31_556_952  # the Gregorian mean
