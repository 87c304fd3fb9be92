"""Guessing a config from a sample of a log, for `clickrank init`."""
