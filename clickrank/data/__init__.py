"""Labels, splits and position bias."""
