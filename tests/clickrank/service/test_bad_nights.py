"""The bad month of `benchmarks.nights`, in three nights that share all its faults."""

import shutil

import pytest

from benchmarks import bad_month as month
from clickrank.simulation.shop import Shop

DAYS = [
    [month.a_thousand_tags, month.a_field_for_each_event, month.huge_requests, month.redis_freezes],
    [month.odd_values, month.a_bad_feed, month.a_sold_out_item_is_deleted, month.a_user_is_erased],
    [month.a_rollback, month.redis_and_the_service_lose_everything, month.a_cut_off_export],
]


def test_no_fault_hurts_the_shop(prefect_url, tmp_path):
    if not (shutil.which("valkey-server") or shutil.which("redis-server")):
        pytest.skip("neither valkey-server nor redis-server is installed")
    shop = Shop(1, items=480, users=150, list_length=40)
    result = month.run(shop, tmp_path, DAYS, searches=500, probes=200)
    assert [outcome for _, outcome in result.nights] == ["promoted", "promoted", "refused"]
    assert result.gone_shown == 0
    assert result.monitored_revenue == result.revenue > 0
    assert result.worst_fall <= 0.02
    assert result.ndcg[-1] > result.ndcg[0] + 0.1
