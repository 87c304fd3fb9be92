"""Random changes to a list: interleaving two rankers' orders, and swapping neighbours."""

import numpy as np

SHARED = -1
"""The team of an item that both rankers would have placed next."""


def team_draft(
    first: np.ndarray, second: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """From two orders of the same items, the interleaved order and each place's team.

    In each round both rankers pick their best unplaced item, and a coin says whose comes first.
    So either team is as likely to hold any place, and position bias favours neither.
    """
    ours, theirs, coins = first.tolist(), second.tolist(), random.random(len(first)) < 0.5
    if len(ours) != len(theirs) or len(items := set(ours)) != len(ours) or items != set(theirs):
        raise ValueError("Both orders must hold the same items, each once.")
    placed, rest = dict[int, int](), iter(theirs)
    for our, heads in zip(ours, coins.tolist(), strict=True):
        if our in placed:
            continue
        while (their := next(rest)) in placed:
            pass
        if our == their:
            placed[our] = SHARED
        elif heads:
            placed[our], placed[their] = 0, 1
        else:
            placed[their], placed[our] = 1, 0
    return np.fromiter(placed, np.intp), np.fromiter(placed.values(), np.int8)


def swap_neighbours(order: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A copy in which no item has moved by more than one place.

    This is FairPairs (Radlinski and Joachims, 2006): the list is cut into pairs, starting at its
    first or its second item, and each pair is swapped with chance 1/2.
    """
    upper = np.arange(random.integers(2), len(order) - 1, 2)
    upper = upper[random.random(len(upper)) < 0.5]
    swapped = np.array(order)
    swapped[upper], swapped[upper + 1] = swapped[upper + 1], swapped[upper]
    return swapped
