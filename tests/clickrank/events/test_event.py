"""What an event means and when it is a copy; and that its row and its column forms agree."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrank.config import Columns, Labels
from clickrank.config.formats import TRAFFIC
from clickrank.events.event import EventNames, added_up, is_later_copy, retry_keys
from clickrank.events.meanings import Meanings
from clickrank.events.visitors import Logins, Visitor, users_after_login

COLUMNS = Columns.model_validate(TRAFFIC.columns)
NAMES = EventNames(COLUMNS)
SALE = {"event": "purchase", "item_id": "a", "user_id": "u"}


@pytest.mark.parametrize(
    ("labels", "sales"),
    [
        ({}, {"purchase", "order", "sale"}),
        ({"events": {"view": 0, "click": 1}}, {"purchase", "order", "sale"}),
        ({"events": {"click": 1, "Booked": 2}}, {"booked", "purchase", "order", "sale"}),
        ({"events": {"order": 2, "paid": 3}}, {"paid", "purchase", "sale"}),
    ],
)
def test_which_events_are_sales(labels, sales):
    meanings = Meanings.of(COLUMNS, Labels(**labels))
    names = ["view", "click", "add_to_cart", "booked", "paid", "purchase", "order", "sale"]
    assert {name for name in names if meanings[name.upper()].is_sale} == sales


@pytest.mark.parametrize(
    ("first", "second", "is_copy"),
    [
        ({"order_id": 7, "timestamp": "1"}, {"order_id": "7", "timestamp": "2"}, True),
        ({"order_id": 7}, {"order_id": 7, "event": "order", "user_id": None}, True),
        ({"order_id": 7}, {"order_id": 7, "item_id": "b"}, False),
        ({"order_id": 7}, {"order_id": 7, "event": "refund"}, False),
        ({"order_id": 7, "timestamp": "1"}, {"order_id": 8, "timestamp": "1"}, False),
        ({"event_id": "e", "timestamp": "1"}, {"Event ID": "e", "timestamp": "2"}, True),
        ({"event_id": "e"}, {"event_id": "e", "user_id": "v"}, False),
        ({"search_id": "s"}, {"search_id": "s"}, True),
        ({"search_id": "s", "timestamp": "1"}, {"search_id": "s", "timestamp": "2"}, False),
        ({"timestamp": "1"}, {"timestamp": "1"}, True),
        ({}, {}, False),
    ],
)
def test_what_is_a_copy(first, second, is_copy):
    first, second = NAMES.read([SALE | first, SALE | second])
    assert (first.identity is not None and first.identity == second.identity) == is_copy


def test_a_time_outside_the_logs_column_tells_copies_to_those_who_go_by_arrival():
    names = EventNames(COLUMNS.model_copy(update={"time": "at"}))
    sent = [SALE | {"search_id": "s", "timestamp": time} for time in ("1", "1", "2")]
    events = names.read(sent)
    keys = retry_keys([event.retry_key for event in events])
    assert is_later_copy(keys, np.arange(3)).tolist() == [False, True, False]
    assert events[0].identity == events[1].identity != events[2].identity


def test_an_orders_lines_add_up_and_only_a_sale_has_revenue():
    line = SALE | {"order_id": "o", "Revenue": "10"}
    call = [line, line, line | {"item_id": "b"}, line | {"event": "cart"}, line | {"Revenue": "x"}]
    revenues = [(event.item, event.revenue) for event in added_up(NAMES.read(call))]
    assert revenues == [("a", 20), ("b", 10), ("a", 0)]


names = st.sampled_from(["click", " Add to cart", "SALE", "view", "dislike", "liked", "", None])


@given(st.lists(names, max_size=9))
def test_a_column_of_names_means_what_each_name_does(sent):
    table = Meanings(skipped=["dislike"], synonyms={"liked": "click"})
    meanings, codes = table.of_column(pa.array(sent, pa.string()))
    assert [meanings[code] for code in codes] == [table[name] for name in sent]


@given(st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.integers(0, 5)), max_size=9))
def test_a_column_keeps_the_earliest_of_each_key(events):
    firsts = {}
    for place, (key, _) in sorted(enumerate(events), key=lambda pair: pair[1][1]):
        firsts.setdefault(key or place, place)
    keys = retry_keys([key for key, _ in events])
    is_copy = is_later_copy(keys, np.array([time for _, time in events]))
    assert np.flatnonzero(~is_copy).tolist() == sorted(firsts.values())


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=9))
def test_columns_of_ids_have_the_users_that_single_visitors_have(seen):
    rows = pd.DataFrame(seen, columns=["user", "session", "time"], dtype=np.uint64)
    visitors = [Visitor(*(str(id) if id else None for id in ids)) for *ids, _ in seen]
    logins = Logins()
    for visitor, (*_, time) in zip(visitors, seen, strict=True):
        logins.note(visitor, time)
    expected = [int(logins.person(visitor).user or 0) for visitor in visitors]
    assert users_after_login(rows, rows).tolist() == expected
