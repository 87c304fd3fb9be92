"""The versions that the service answers with."""
