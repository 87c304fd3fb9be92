"""The stages, their order, the cache and pruning."""
