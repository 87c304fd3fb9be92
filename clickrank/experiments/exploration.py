"""Small random changes to a ranking, from which training learns the attention per position."""

import numpy as np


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
