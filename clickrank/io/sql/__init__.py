"""Logs and catalogs from a database."""
