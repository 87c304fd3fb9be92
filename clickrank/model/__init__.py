"""The trainer, trees, explanations, the bundle and the registry."""
