"""The service's records, its log, its store, and erasing a user."""
