"""The roll-up, against plain counts of what was written."""

import gzip
from datetime import UTC, datetime, timedelta

import pytest

from clickrank.catalog.changes import PastChanges
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.drift import check_drift
from clickrank.monitoring.rollup import roll_up
from clickrank.monitoring.searches import find_search, find_searches, query_lists
from clickrank.traffic.log import LogWriter
from clickrank.traffic.records import Answer, Reported
from flows.cli.main import main
from tests.clickrank.service.servers import in_process, posted

START = datetime(2025, 3, 1, tzinfo=UTC)


def at(hours):
    return (START + timedelta(hours=hours)).isoformat()


def answer(id, hours, words="shoes", user="u1", **more):
    query = {"keywords": words, "user_id": user}
    fields = {"model": None, "items": ["a", "b"], "engine_ranks": [1, 2]} | more
    return Answer(time=at(hours), search_id=id, query=query, **fields)


def event(id, hours, name="click", **more):
    row = {"search_id": id, "item_id": "a", "event": name} | more
    return Reported(time=at(hours), events=[row])


class Log:
    def __init__(self, folder):
        self.folder, self.registry = folder / "log", Registry(folder, "shop")

    def add(self, *records):
        """Returns how many records the roll-up then read."""
        writer = LogWriter(self.folder)
        for record in records:
            writer.append(record)
        writer.close()
        return roll_up(self.registry, [self.folder]).records

    @property
    def days(self):
        return Days(self.registry)

    @property
    def file(self):
        (path,) = self.folder.rglob("*.jsonl")
        return path

    def summary(self, day=1):
        return self.days.contents.days[f"2025-03-{day:02}"].summary

    def found(self, text):
        return [own.pages[0].search_id for own in find_searches(self.days, text, 99)]


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def test_a_day_is_summed_with_late_clicks_pages_and_repeated_sales(log):
    sale = event("s1", 2, "purchase", revenue=30, event_id="e1")
    log.add(
        answer("s1", 1, milliseconds=2, rules=[["pin"]], moved_by=[0, -1]),
        answer("s1", 1.1, offset=2, milliseconds=4),
        answer("s2", 5, user="u2", hidden={"sold out": ["c"]}),
        answer("s3", 23.9, user="u2"),
        sale,
        sale,
    )
    assert log.summary().clicked == 1
    assert log.add(event("s3", 24.1), answer("s4", 25)) == 2
    day = log.summary()
    assert (day.searches, day.clicked, day.visitors, day.buyers, day.revenue) == (3, 2, 2, 1, 30)
    assert (day.p50, day.fired) == (3, {0: {"pin": 1, "sold out": 1}})
    assert (log.summary(2).searches, log.summary(2).clicked) == (1, 0)
    found = find_search(log.days, "s1")
    assert ([page.offset for page in found.pages], found.events) == ([0, 2], {"a": ["purchase"]})


def test_a_sale_counts_on_its_own_day_and_shows_with_the_search_that_led_to_it(log):
    log.add(answer("s1", 1), event("s1", 1.1), answer("s2", 2), answer("s3", 3, user="u2"))
    stray = {"user_id": "u1", "item_id": "a", "event": "purchase", "revenue": 30}
    log.add(Reported(time=at(20), events=[stray]), event("s3", 75, "purchase", revenue=5))
    assert (log.summary(1).revenue, log.summary(4).revenue) == (30, 5)
    events = [find_search(log.days, id).events for id in ("s1", "s2", "s3")]
    assert events == [{"a": ["click", "purchase"]}, {}, {"a": ["purchase"]}]


def test_the_overview_compares_whole_days_with_those_of_the_week_before(log):
    today = 24 * (datetime.now(UTC) - START).days
    counts = {0: 1, 1: 6, 2: 6, 3: 50, 8: 5, 9: 5, 10: 2}
    log.add(*(answer(f"{age}-{n}", today - 24 * age) for age in counts for n in range(counts[age])))
    with in_process(log.registry.workdir, log=str(log.folder)) as api:
        text = api.get("/").text
    assert "The last 2 whole days: 12, which is +20.0% on the week before (10)." in text


def test_currencies_are_not_added_up(log):
    sales = [(10, "EUR"), (20, "eur"), (5, None), (9_000, "JPY")]
    events = [
        event("s1", 2, "purchase", revenue=amount, currency=currency, order_id=amount)
        for amount, currency in sales
    ]
    log.add(answer("s1", 1), *events)
    assert log.summary().revenue == 35
    assert log.summary().currencies == {"EUR": (3, 35), "JPY": (1, 9_000)}


def test_a_search_is_found_by_words_visitor_or_id(log):
    log.add(answer("s1", 1, "Red  Shoes"), answer("s2", 30, "red shoes", 7), answer("s3", 31))
    assert log.found("RED shoes") == ["s2", "s1"]
    assert (log.found("7"), log.found("s3"), log.found("red")) == (["s2"], ["s3"], [])


def test_only_new_and_whole_lines_are_read_even_after_compression(log):
    log.add(answer("s1", 1))
    path, line = log.file, answer("s2", 2).model_dump_json()
    path.write_text(f"{path.read_text()}damaged\n{line[:20]}")
    assert (log.add(), log.summary().searches) == (1, 1)
    path.with_suffix(".jsonl.gz").write_bytes(
        gzip.compress(f"{path.read_text()}{line[20:]}\n".encode())
    )
    path.unlink()
    assert (log.add(), log.add(), log.summary().searches) == (1, 0, 2)
    assert "damaged: 1." in check_drift(log.registry, PastChanges([])).unchecked[-1]


def test_a_rewritten_file_is_read_again_without_doubles(log):
    log.add(answer("s1", 1), answer("s2", 2))
    draft = log.folder / "draft"
    records = answer("s2", 2), answer("s3", 3), answer("s4", 4)
    draft.write_text("".join(f"{own.model_dump_json()}\n" for own in records))
    draft.replace(log.file)
    log.add()
    assert log.found("") == ["s4", "s3", "s2"]


def test_searches_go_with_their_log_file_and_the_sums_stay(log):
    log.add(answer("s1", 1))
    log.file.unlink()
    log.add()
    assert (log.found(""), log.summary().searches) == ([], 1)
    assert not list(log.days.folder.rglob("*.parquet"))


def test_an_erased_user_leaves_the_roll_up(log):
    with in_process(log.registry.workdir, log=str(log.folder)) as api:
        for user in ("gone", "stays"):
            posted(api, "/rank", query={"keywords": "shoes", "user_id": user}, items=["a"])
        log.add()
        assert len(log.found("gone")) == 1
        api.delete("/users/gone?column=user_id").raise_for_status()
    for _ in range(2):
        log.add()
        assert (len(log.found("gone")), len(log.found("shoes"))) == (0, 1)
        assert main(["scrub", "--log", str(log.folder)]) == 0


def test_queries_without_clicks_and_those_getting_worse_are_listed(log):
    records = []
    for week, clicks in enumerate([{"lamp": 30, "bag": 20}, {"lamp": 5, "bag": 17, "xyz": 0}]):
        for words, n_clicked in clicks.items():
            ids = [f"{words}{week}-{n}" for n in range(40)]
            records += [answer(id, 168 * week, words) for id in ids]
            records += [event(id, 168 * week) for id in ids[:n_clicked]]
    log.add(*records)
    lists = query_lists(log.days)
    assert set(lists.top["words"]) == {"lamp", "bag", "xyz"}
    assert lists.unclicked["words"].tolist() == ["xyz"]
    assert lists.worse[["words", "before", "rate"]].to_numpy().tolist() == [["lamp", 0.75, 0.125]]


def test_a_moved_log_and_a_second_folder_are_each_counted_once(log, tmp_path):
    log.add(answer("s1", 1))
    first, log.folder = log.folder, tmp_path / "second"
    log.add(answer("s2", 2))
    moved = first.rename(tmp_path / "moved")
    for folders in ([log.folder], [moved], [moved, log.folder]):
        assert roll_up(log.registry, folders).records == 0
    assert log.found("") == ["s2", "s1"]
