"""Output names that never collide."""

from collections.abc import Iterable


def distinct_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Numbers the repeats, since column `a_b` with level `c` reads like `a` with `b_c`.

    >>> distinct_names(["a_b_c", "a_b_c", "d"], taken=["d"])
    ['a_b_c', 'a_b_c#2', 'd#2']
    """
    used, result = set(taken), []
    for name in names:
        candidate, number = name, 1
        while candidate in used:
            number += 1
            candidate = f"{name}#{number}"
        used.add(candidate)
        result.append(candidate)
    return result
