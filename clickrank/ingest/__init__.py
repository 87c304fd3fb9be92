"""The formats of logs, and reading their files into tables."""
