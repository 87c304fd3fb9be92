"""Telling people what a run did: in the terminal, in Prefect and in the report."""
