"""Taking in events and changes to items."""
