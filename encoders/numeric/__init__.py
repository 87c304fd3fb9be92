"""Encoders of numbers, vectors and times."""
