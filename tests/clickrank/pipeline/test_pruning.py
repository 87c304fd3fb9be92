import os
import time

from clickrank.pipeline.cache import prune_cache
from tests.helpers import graded_rows, labelled, project


def test_an_entry_ages_from_its_last_use(tmp_path):
    config, cache = project(tmp_path, graded_rows(4)), tmp_path / "work" / "cache"
    labelled(config)
    used = set(cache.glob("[!.]*-*"))
    (unused := cache / "label-unused").mkdir()
    (unused / "part").write_bytes(b"12345")
    for entry in (*used, unused):
        os.utime(entry, (time.time() - 8 * 86_400,) * 2)
    assert prune_cache(cache, days=9) == (0, 0)
    labelled(config)
    assert prune_cache(cache, days=7) == (1, 5)
    assert set(cache.glob("[!.]*-*")) == used


def test_the_draft_of_a_dead_run_is_removed_however_new(tmp_path):
    (draft := tmp_path / ".train-0.draft").mkdir()
    assert prune_cache(tmp_path, days=7) == (1, 0)
    assert not draft.exists()
