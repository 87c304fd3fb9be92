"""Events that no search may see yet, because of `activity.delay` or a clock that is ahead.

They are kept in a binary heap, the earliest first.
"""

import numpy as np

from clickrank.activity.state.packed import Struct
from clickrank.util.kernels import subroutine


@subroutine
def push(heap: np.ndarray, size: int, event: Struct) -> None:
    """The heap must have room. It then has `size + 1` events."""
    place = size
    while place and heap[(place - 1) // 2].time > event.time:
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = event


@subroutine
def pop(heap: np.ndarray, size: int) -> None:
    """Moves the earliest event to `heap[size - 1]`, which is then just past the heap's end."""
    last = heap[size - 1 : size].copy()[0]
    heap[size - 1] = heap[0]
    place = 0
    while 2 * place + 1 < size - 1:
        child = 2 * place + 1
        if child + 1 < size - 1 and heap[child + 1].time < heap[child].time:
            child += 1
        if heap[child].time >= last.time:
            break
        heap[place] = heap[child]
        place = child
    if size > 1:
        heap[place] = last
