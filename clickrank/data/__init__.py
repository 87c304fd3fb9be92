"""Catalogs, labels, splits and position bias."""
