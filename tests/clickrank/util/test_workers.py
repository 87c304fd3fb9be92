import threading

from clickrank.util.workers import Threads


def test_a_map_inside_a_map_starts_no_further_threads():
    def outer(_):
        return set(Threads().map(lambda _: threading.get_ident(), range(4))), threading.get_ident()

    for inner, own in Threads().map(outer, range(4)):
        assert inner == {own} != {threading.get_ident()}
