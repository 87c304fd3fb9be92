"""What happened before a search, as columns. See docs/activity.md."""
