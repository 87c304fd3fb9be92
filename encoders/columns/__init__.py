"""Columns as levels, words and stable keys, and the batch that converts each only once."""
