import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickrank import ClickrankError
from clickrank.data.labels.attribution import ATTRIBUTED, UNATTRIBUTED, latest_clicked_search
from tests.clickrank.io.served import answer, event, served
from tests.helpers import edit, grades, labelled

DAY = 86_400
COLUMNS = {"search": "sid", "item": "sku", "event": "action", "user": "who", "time": "ts"}
LOG = """sid,sku,who,ts,action
s1,a,u,2026-02-01 10:00,view
s1,b,u,2026-02-01 10:00,view
s1,a,u,2026-02-01 10:01,click
s2,a,u,2026-02-01 11:00,view
s2,b,u,2026-02-01 11:00,view
"""


def traffic():
    hers = {"query": {"user_id": "u"}}
    yield from [answer("s1", **hers), event("s1", "b")]
    yield from [answer("s2", second=100, **hers), event("s2", "b", second=105)]
    yield answer("s3", second=200, **hers)
    yield from [answer("s4", second=300, query={"user_id": "v"}), event("s4", "b", second=305)]
    yield event(None, "b", "purchase", DAY, user_id="u")
    yield from [answer("s5", second=2 * DAY, **hers), event("s5", "b", second=2 * DAY + 5)]
    yield event(None, "a", "purchase", DAY, user_id="u")  # never clicked
    yield event(None, "b", "add_to_cart", 8 * DAY, user_id="v")  # too late


def test_in_the_services_log_a_purchase_goes_to_the_latest_search_with_a_click(tmp_path):
    rows, result = labelled(config := served(tmp_path, traffic()))
    found = grades(rows[rows["__grade"] > 0], "search_id", "item_id")
    assert found == {("s1", "b"): 1, ("s2", "b"): 3, ("s4", "b"): 1, ("s5", "b"): 1}
    assert (result["counts"][ATTRIBUTED], result["filtered"][UNATTRIBUTED]) == (1, 2)
    sale = rows[rows["__grade"] == 3].iloc[0]
    assert (sale["__outcome_time"] - sale["timestamp"]).total_seconds() == DAY - 100
    assert labelled(edit(config, labels={"attribution": "0s"}))[0]["__grade"].max() == 1
    assert labelled(edit(config, labels={"attribution": "9d"}))[1]["counts"][ATTRIBUTED] == 2


@pytest.mark.parametrize("activity", [{}, {"activity": {}}], ids=["plain", "with activity"])
@pytest.mark.parametrize("source", ["among the rows", "a file of orders"])
def test_any_log_can_ask_for_it(tmp_path, source, activity):
    is_apart = source == "a file of orders"
    (tmp_path / "log.csv").write_text(LOG + ",a,u,2026-02-01 12:00,sale\n" * (not is_apart))
    (tmp_path / "orders.csv").write_text("sku,who,ts,total\na,u,2026-02-01 12:00,9.5\n")
    data = {"interactions": "log.csv"} | ({"by_event": {"sale": "orders.csv"}} if is_apart else {})
    config = edit(tmp_path / "config.toml", data=data, columns=COLUMNS, **activity)
    rows, result = labelled(edit(config, labels={"attribution": "1d"}))
    assert grades(rows[rows["__grade"] > 0], "sid", "sku") == {("s1", "a"): 3}
    assert "total" not in result["candidates"]
    with pytest.raises(ClickrankError, match=r"needs columns\.user or columns\.session"):
        labelled(edit(config, columns={"user": None}))


def naive(event, clicks, window):
    own = clicks[(clicks["item"] == event.item) & (clicks["time"] <= event.time)]
    found = []
    for role in ("user", "session"):
        theirs = own[(own[role] == getattr(event, role)) & (own[role] != 0)]
        if len(theirs) and theirs["time"].max() >= event.time - window:
            found.append(theirs["search_time"].idxmax())
    found = [row for row in found if not event.user or clicks["user"][row] in (0, event.user)]
    return max(found, key=clicks["search_time"].get, default=-1)


@settings(max_examples=25)
@given(seed=st.integers(0, 10_000))
def test_it_matches_a_naive_search(seed):
    random = np.random.default_rng(seed)

    def some(count):
        ids = random.integers([1, 0, 0], 4, (count, 3)).astype(np.uint64)
        rows = pd.DataFrame(ids, columns=["item", "user", "session"])
        return rows.assign(time=random.uniform(0, 100, count))

    events, clicks = some(12), some(20)
    clicks["search_time"] = clicks["time"] - random.uniform(0, 30, len(clicks))
    expected = [naive(event, clicks, 25) for event in events.itertuples()]
    assert latest_clicked_search(events, clicks, 25.0).tolist() == expected
