"""Cutting numbers into bins. A bin holds its lower edge."""

import numpy as np


def inner_edges(values: np.ndarray, bins: int, strategy: str) -> np.ndarray:
    """The cuts between bins. Repeated values can give fewer than `bins - 1`."""
    values = values[~np.isnan(values)]
    if not len(values):
        return np.zeros(0)
    if strategy == "uniform":
        edges = np.linspace(values.min(), values.max(), bins + 1)[1:-1]
    else:
        edges = np.quantile(values, np.arange(1, bins) / bins)
    return np.unique(edges[edges > values.min()])


def bin_numbers(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each value's bin, from 0. Missing values get an extra bin after the last."""
    return np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values, side="right"))


def bin_names(edges: np.ndarray) -> list[str]:
    """
    >>> bin_names(np.array([1.5, 10]))
    ['1: -inf to 1.5', '2: 1.5 to 10', '3: 10 to inf']
    """
    bounds = [-np.inf, *edges, np.inf]
    return [f"{n}: {bounds[n - 1]:g} to {bounds[n]:g}" for n in range(1, len(bounds))]
