"""Running the flows unattended."""
