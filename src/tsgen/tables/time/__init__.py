"""The time axis of a table: time formats, calendars and missing rows."""
