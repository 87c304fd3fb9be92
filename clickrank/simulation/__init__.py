"""Simulated shops and shoppers, for the demo, the tests and the benchmarks."""
