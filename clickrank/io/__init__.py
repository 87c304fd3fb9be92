"""Reading files into typed Arrow tables."""
