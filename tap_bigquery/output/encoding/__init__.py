"""Arrow columns as JSON text, with no Python for each row."""
