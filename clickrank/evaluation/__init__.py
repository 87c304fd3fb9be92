"""How good a model is on the test queries, and why."""
