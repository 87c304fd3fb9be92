"""Files, databases and values."""
