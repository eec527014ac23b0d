"""Tables, calendars and safe writing."""
