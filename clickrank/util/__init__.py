"""Errors, atomic files and workers: nothing that knows about ranking."""
