"""Ranking over HTTP. It needs the `api` extra."""
