"""Every reader of the traffic agrees with a naive tally of what the visitors did.

The traffic goes through two workers, beside a holdback and an interleaving.
"""

import re
import shutil
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from clickrank.catalog.cells import BatchCells
from clickrank.experiments.design import start_experiment
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.readings import result_of
from clickrank.monitoring.rollup import roll_up
from clickrank.traffic.records import now
from tests.clickrank.activity import logs
from tests.clickrank.service.servers import in_process, posted, scores
from tests.helpers import TESTER, edit, eventually, labelled, pipeline, run_gate

ITEMS = [f"{number:05}" for number in range(6)]
SHOWN = 4
USERS = {"s0": "ann", "s1": "ann", "s2": "bo", "s3": None}
"""Whom each session logs in as."""
GRADES = {"click": 1, "sale": 3}

sessions = st.sampled_from(list(USERS))
workers = st.integers(0, 1)
earlier = st.integers(0, 20)
places = st.integers(0, len(ITEMS) - 1)
stamps = st.sampled_from(["search_id", "event_id", "timestamp"])
steps = st.one_of(
    st.tuples(st.just("ask"), workers, sessions),
    st.tuples(st.just("log_in"), workers, sessions),
    st.tuples(st.just("click"), workers, earlier, places, stamps),
    st.tuples(st.just("order"), workers, earlier, places, st.booleans(), st.integers(1, 2)),
    st.tuples(st.just("pay_twice"), workers, earlier, places),
    st.tuples(st.just("browse"), workers, earlier),
    st.tuples(st.just("retry"), workers, earlier),
    st.tuples(st.just("reprice"), workers, places),
    st.tuples(st.just("restart"), workers),
)
EVERYTHING = [
    *(("ask", number % 2, session) for number, session in enumerate(USERS)),
    ("ask", 1, "s0"),
    ("click", 1, 0, 0, "search_id"),
    ("click", 0, 2, 1, "event_id"),
    ("click", 0, 3, 5, "timestamp"),
    ("browse", 1, 3),
    ("log_in", 0, "s0"),
    ("log_in", 1, "s1"),
    ("order", 1, 0, 0, True, 2),
    ("order", 0, 2, 1, False, 1),
    ("pay_twice", 0, 1, 2),
    ("reprice", 1, 2),
    ("restart", 0),
    *(("retry", number % 2, number) for number in range(5)),
]


@dataclass
class Search:
    id: str
    session: str
    answer: dict
    shown: list = field(default_factory=list)
    grades: dict = field(default_factory=dict)
    """By shown item."""


class Shop:
    """Sends what its visitors do, and counts it on its fingers."""

    def __init__(self, registry, log, stack):
        self.registry = registry
        self.log = log
        self.searches = []
        self.users = {}
        self.touches = Counter()
        self.sales = []
        """The session and the revenue of each."""
        self._calls = []
        self._stacks = [stack.enter_context(ExitStack()) for _ in range(2)]
        self.workers = [None, None]
        for worker in range(2):
            self.restart(worker)

    def person(self, session):
        return self.users.get(session, session)

    def restart(self, worker):
        self._stacks[worker].close()
        service = in_process(self.registry.workdir, log=str(self.log))
        self.workers[worker] = self._stacks[worker].enter_context(service)

    def query(self, session):
        ids = {"session_id": session, "user_id": self.users.get(session)}
        return {"keywords": "cheap bags", "device": "phone"} | ids

    def ask(self, worker, session):
        """Asked twice in a row, it is a reload."""
        items = [{"id": item, "price": 30} for item in ITEMS]
        body = {"query": self.query(session), "items": items, "limit": SHOWN}
        answer = posted(self.workers[worker], "/rank", **body)
        if answer["search_id"] not in [search.id for search in self.searches]:
            self.searches.append(Search(answer["search_id"], session, answer))
        search = next(each for each in self.searches if each.id == answer["search_id"])
        search.shown += [item for item in scores(answer) if item not in search.shown]

    def log_in(self, worker, session):
        if USERS[session]:
            self.users[session] = USERS[session]
        self.ask(worker, session)

    def click(self, worker, number, place, stamp):
        search, item = self._chosen(number, place)
        event = {"event": "click", "search_id": search.id, "product_id": item}
        if stamp != "search_id":
            event[stamp] = now()
        if [event] not in self._calls:
            self._touch(search, item, "click")
            self._calls.append([event])
        self._send(worker, [event])

    def order(self, worker, number, place, is_late, n_lines):
        """A late one has no search id, and goes to the person's latest search with that click."""
        search, item = self._chosen(number, place)
        line = {"event": "sale", "product_id": item, "revenue": 10, "timestamp": now()}
        line |= {"order_id": f"o{len(self._calls)}", **self.query(search.session)}
        if is_late:
            person = self.person(search.session)
            theirs = [each for each in self.searches if self.person(each.session) == person]
            for clicked in [each for each in theirs if item in each.grades][-1:]:
                clicked.grades[item] = GRADES["sale"]
            self.touches[search.session, item, "sale"] += 1
        else:
            line["search_id"] = search.id
            self._touch(search, item, "sale")
        self.sales.append((search.session, 10 * n_lines))
        self._calls.append([line] * n_lines)
        self._send(worker, [line] * n_lines)

    def pay_twice(self, worker, number, place):
        """Nothing tells these two purchases apart. They are of an item that no search shows."""
        search, _ = self._chosen(number, place)
        sale = {"event": "sale", "product_id": "00100", "Revenue": 30}
        self.sales += [(search.session, 30)] * 2
        self._send(worker, [sale | self.query(search.session)] * 2)

    def browse(self, worker, number):
        search, item = self._chosen(number, 0)
        event = {"product_id": item, "revenue": 5} | self.query(search.session)
        names = ["info", "begin_checkout", "remove_from_cart", "paid"]
        self._send(worker, [event | {"event": name} for name in names])

    def retry(self, worker, number):
        """A reloaded thank-you page sends its order with a new time."""
        if self._calls:
            call = self._calls[number % len(self._calls)]
            again = {"timestamp": now()} if "order_id" in call[0] else {}
            self._send(worker, [event | again for event in call])

    def reprice(self, worker, place):
        posted(self.workers[worker], "/items", items=[{"id": ITEMS[place], "rating": 1}])

    def _chosen(self, number, place):
        search = self.searches[number % len(self.searches)]
        return search, [*search.shown, *(item for item in ITEMS if item not in search.shown)][place]

    def _touch(self, search, item, name):
        self.touches[search.session, item, name] += 1
        if item in search.shown:
            search.grades[item] = max(search.grades.get(item, 0), GRADES[name])

    def _send(self, worker, events):
        assert posted(self.workers[worker], "/events", events=events)["accepted"] == len(events)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The config of a model whose log ends a minute ago."""
    events = logs.every_event(*logs.SHOP.log(sessions=150, days=1))
    events["timestamp"] += pd.Timestamp(now()) - pd.Timedelta("1min") - events["timestamp"].max()
    config = logs.write(tmp_path_factory.mktemp("agreement"), events, gate={"enabled": False})
    edit(config, train={"rounds": 10})
    with pipeline(config) as stages:
        run_gate(stages)
    return config


@settings(max_examples=6)
@given(st.lists(steps, min_size=8, max_size=30), st.lists(steps, min_size=3, max_size=10))
@example(EVERYTHING, EVERYTHING[-5:])
def test_all_readers_agree_with_a_naive_tally(trained, tmp_path_factory, before, after):
    folder = tmp_path_factory.mktemp("shop")
    shutil.copytree(trained.parent, folder, dirs_exist_ok=True)
    config = folder / trained.name
    registry = Registry(folder / "work", "shop")
    holdback = start_experiment(registry, "engine", "current", TESTER, 0.6, holdback=True)
    interleaving = start_experiment(registry, "engine", "v1", TESTER)
    with ExitStack() as stack:
        shop = Shop(registry, folder / "traffic", stack)
        for name, *arguments in [("ask", 0, "s0"), *before]:
            getattr(shop, name)(*arguments)
        check_live_state(shop)
        promote_a_model_of_the_traffic(shop, config)
        for name, *arguments in after:
            getattr(shop, name)(*arguments)
        check_live_state(shop)
        check_monitor_and_console(shop)
    check_holdback(shop, result_of(holdback, [shop.log])[0])
    check_interleaving(shop, result_of(interleaving, [shop.log])[0])
    check_labels(shop, config)


def promote_a_model_of_the_traffic(shop, config):
    edit(config, data={"interactions": ["logs", "traffic"]})
    with pipeline(config) as stages:
        run_gate(stages)
    models = [worker.service.model for worker in shop.workers]
    eventually(lambda: all(model.active.current.name == "shop@v2" for model in models))


def check_live_state(shop):
    """It differs on purpose: it counts touches, so also those of items that were not shown."""
    rows = pd.DataFrame([shop.query(s) | {"product_id": item} for s in USERS for item in ITEMS])
    rows = rows.assign(search_id=rows["session_id"], price=30, timestamp=now())
    states = []
    for worker in shop.workers:
        worker.service.catch_up()
        loaded = worker.service.model.active.current
        ranker = loaded.ranker
        cells = BatchCells(ranker.reader.read(rows), ranker.bundle.catalogs.values())
        states.append(loaded.keeper.activity.read(cells))
    np.testing.assert_array_equal(*states)
    features = dict(zip(ranker.activity_columns, states[0], strict=False))
    for name in GRADES:
        expected = [shop.touches[s, item, name] for s in USERS for item in ITEMS]
        assert np.nan_to_num(features[f"activity.session_{name}_count"]).tolist() == expected


def check_monitor_and_console(shop):
    roll_up(shop.registry, [shop.log])
    days = [day.summary for day in Days(shop.registry).contents.days.values()]
    n_clicked = sum(bool(search.grades) for search in shop.searches)
    people = {shop.person(search.session) for search in shop.searches}
    buyers = {shop.person(session) for session, _ in shop.sales}
    revenue = sum(amount for _, amount in shop.sales)
    assert sum(day.searches for day in days) == len(shop.searches)
    assert sum(day.clicked for day in days) == n_clicked
    assert sum(day.revenue for day in days) == revenue
    page = shop.workers[0].get("/").text
    shown = dict(re.findall(r'<h2>([\w ]+)</h2><b class="big">([^<]+)</b>', page))
    assert shown["Searches"] == str(len(shop.searches))
    assert shown["Click rate"] == f"{n_clicked / len(shop.searches):.1%}"
    assert shown["Revenue"] == f"{revenue:,}"
    if len(days) == 1:  # on purpose, a day counts its visitors anew
        assert (days[0].visitors, days[0].buyers) == (len(people), len(buyers))
        assert shown["Conversion"] == f"{len(buyers) / len(people):.1%}"


def check_holdback(shop, report):
    arms_of_sessions = {}
    arms = {}
    for search in shop.searches:
        arm = int(search.answer["arms"] != ["engine"])
        assert arms_of_sessions.setdefault(search.session, arm) == arm
        arms.setdefault(shop.person(search.session), []).append(arm)
    totals = {name: np.zeros(2) for name in ("visitors", "clicks", "conversion", "revenue")}
    for person, (arm, *_) in arms.items():
        sales = [amount for session, amount in shop.sales if shop.person(session) == person]
        theirs = [search for search in shop.searches if shop.person(search.session) == person]
        totals["visitors"][arm] += 1
        totals["clicks"][arm] += sum(len(search.grades) for search in theirs)
        totals["conversion"][arm] += bool(sales)
        totals["revenue"][arm] += sum(sales)
    assert list(report["visitors"]) == totals.pop("visitors").tolist()
    assert report["visitors_in_both_arms"] == sum(len(set(each)) > 1 for each in arms.values())
    for name, expected in totals.items():
        means = report["metrics"][name]["means"]
        assert np.multiply(means, report["visitors"]) == pytest.approx(expected), name


def check_interleaving(shop, report):
    searches = [search for search in shop.searches if len(search.answer["arms"]) == 2]
    assert report["searches"] == len(searches)
    assert sum(report["clicks"]) + report["shared_clicks"] == sum(len(s.grades) for s in searches)
    assert report["visitors"] == len({shop.person(search.session) for search in searches})


def check_labels(shop, config):
    rows, _ = labelled(config)
    rows = rows[rows["search_id"].isin([search.id for search in shop.searches])]
    grades = rows.set_index(["search_id", "product_id"])["__grade"].to_dict()
    assert grades == {
        (search.id, item): search.grades.get(item, 0)
        for search in shop.searches
        for item in search.shown
    }
