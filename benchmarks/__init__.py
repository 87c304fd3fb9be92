"""Each figure in docs/benchmarks.md comes from a module here: `python -m benchmarks.NAME`."""
