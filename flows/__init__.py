"""The Prefect flows and the command line."""

# Before a config's folder joins the import path, since a tasks.py of the user's may lie there.
import tasks  # noqa: F401
