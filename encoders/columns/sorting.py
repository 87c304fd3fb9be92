"""Sorting many numbers."""

import numpy as np

_FEW = 4_000


def ascending_order(values: np.ndarray) -> np.ndarray:
    """`values.argsort(kind="stable")`, in under half the time if they are many and spread out.

    numpy sorts 16-bit digits by radix. The two leading ones leave hashes or times almost in order,
    which its stable sort then finishes in about one pass.

    >>> ascending_order(np.array([7, 3, 7]))
    array([1, 0, 2])
    """
    if len(values) < _FEW or values.dtype.kind not in "iuf":
        return values.argsort(kind="stable")
    low = float(values.min())
    if not 1 <= (span := float(values.max()) - low) < np.inf:
        return values.argsort(kind="stable")
    bits = 16 if values.dtype.kind != "f" and span < 2**16 else 32
    scaled = np.subtract(values, low, dtype=np.float64)
    scaled *= (2**bits - 1) / span
    leading = scaled.astype(np.uint32)
    order = np.lexsort([(leading >> shift).astype(np.uint16) for shift in range(0, bits, 16)])
    return order.take(values.take(order).argsort(kind="stable"))
