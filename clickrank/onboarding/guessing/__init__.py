"""Guessing a config from a look at a log, for `clickrank init`."""
