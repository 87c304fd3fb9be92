"""Items and users: their values at a time, and the changes to them. See docs/catalog.md."""
