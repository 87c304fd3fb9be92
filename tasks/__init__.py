"""The stages as cached Prefect tasks."""
