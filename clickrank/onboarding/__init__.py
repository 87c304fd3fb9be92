"""`init`, `check` and the demo."""
