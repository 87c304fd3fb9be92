"""A trainer and three replicas that share only a bucket and a Redis, through a day of mishaps."""

from benchmarks.cluster import go_through_mishaps


def test_no_request_fails_and_only_a_killed_replicas_spool_is_lost(prefect_url, tmp_path):
    seen = go_through_mishaps(tmp_path)
    assert seen["failures"] == []
    assert seen["rules"] == ["a0", "a1", "a2", "b0", "b1", "b2"]
    assert seen["served meanwhile"] == ["shop@v2"] * 3
    assert seen["events"] > 100
    assert seen["events lost otherwise"] == seen["events in training twice"] == 0
    assert seen["seconds before the kill of the oldest"] < 60
