"""Deciding whether a new model replaces the current one."""
