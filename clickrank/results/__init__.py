"""One typed result per stage."""
