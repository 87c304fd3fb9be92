"""Encoders that see labels, and how they hide a row's own."""
