"""`init`, `check`, `clickrank.train` and the demo."""
