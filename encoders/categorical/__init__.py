"""Encoders of categories and lists that see no labels."""
