import csv
import gzip
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from clickrank import ClickrankError
from tests.helpers import edit, grades, labelled

CLEAN = """\
search,item,event,time,price,country
1234567890123456789,007,view,2025-03-14T10:00:00Z,1.5,NA
1234567890123456789,7,view,2025-03-14T10:00:00Z,,NA
1234567890123456789,7,add_to_cart,2025-03-14T10:00:00Z,,NA
1234567890123456788,007,view,2025-03-14T10:00:00Z,1200.25,DE
"""
COLUMNS = {"search": "search", "item": "item", "event": "event", "time": "time"}


@pytest.fixture
def read(tmp_path):
    def run(content, name="log.csv", **sections):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        config = edit(tmp_path / "c.toml", data={"interactions": name}, columns=COLUMNS)
        return labelled(edit(config, **{"limits": {"rejected_share": 0.5}} | sections))

    return run


def assert_as_clean(rows):
    rows = rows.rename(columns=str.lower).sort_values(["search", "item"])
    assert rows["search"].tolist() == ["1234567890123456788", *["1234567890123456789"] * 2]
    assert rows["item"].tolist() == ["007", "007", "7"]
    assert rows["country"].tolist() == ["DE", "NA", "NA"]
    assert rows["__grade"].tolist() == [0, 0, 2]
    assert (rows["time"] == pd.Timestamp("2025-03-14T10:00Z")).all()
    np.testing.assert_array_equal(rows["price"], [1200.25, 1.5, np.nan])


MESSY = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "case and spaces": CLEAN.replace("item,event", " Item , EVENT").replace(
        "add_to_cart", "Add to cart "
    ),
    "title and blank rows": "Export of March\n\n" + CLEAN.replace("DE\n", "DE\n,,,,,\n\n"),
    "NULL": CLEAN.replace(",,", ",NULL,"),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    **{
        spelling: CLEAN.replace("2025-03-14T10:00:00Z", spelling)
        for spelling in (
            "1741946400",
            "1741946400000",
            "45730.41666667",
            "2025-03-14 11:00:00+01:00",
            "14.03.2025 10:00",
            "3/14/2025 10:00 AM",
            "14 Mar 2025 10:00:00",
        )
    },
}


@pytest.mark.parametrize("name", MESSY)
def test_a_messy_file_reads_as_the_clean_one(read, name):
    assert_as_clean(read(MESSY[name])[0])


def test_compressed_files(read, tmp_path):
    assert_as_clean(read(gzip.compress(CLEAN.encode()), "log.csv.gz")[0])
    with zipfile.ZipFile(tmp_path / "made.zip", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    assert_as_clean(read((tmp_path / "made.zip").read_bytes(), "log.csv.zip")[0])
    with pytest.raises(ClickrankError, match=r"Cannot read .*cut\.csv\.gz"):
        read(gzip.compress(CLEAN.encode())[:-20], "cut.csv.gz")


def test_times_without_a_zone_are_in_the_configured_one(read):
    local = CLEAN.replace("T10:00:00Z", " 11:00:00")
    assert_as_clean(read(local, data={"timezone": "Europe/Berlin"})[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2025-03-14T10:00:00Z", "01/02/2025"), r"data\.day_first"),
        (CLEAN.replace("1.5", "2").replace("1200.25", '"1,200"'), r"data\.decimal"),
        (CLEAN.replace("DE", "Ö").encode("cp1252"), r"data\.encoding"),
    ],
    ids=["dates", "numbers", "encoding"],
)
def test_what_is_ambiguous_names_its_remedy(read, content, message):
    with pytest.raises(ClickrankError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log"])
def test_text_is_read_in_the_configured_encoding_or_not_at_all(read, name):
    rows = list(csv.DictReader(CLEAN.splitlines()))
    text = CLEAN if name == "log.csv" else "\n".join(map(json.dumps, rows))
    assert_as_clean(read(text.encode("utf-8-sig"), name)[0])
    with pytest.raises(ClickrankError, match=rf"{name} is not text .* set data\.encoding"):
        read(text.encode("utf-16"), name)
    assert_as_clean(read(text.encode("utf-16"), name, data={"encoding": "utf-16"})[0])


def test_a_wrong_byte_far_into_a_file_names_the_remedy(read):
    text = CLEAN + CLEAN.splitlines(keepends=True)[1] * 100_000 + CLEAN.replace("DE", "Ö")
    with pytest.raises(ClickrankError, match=r"log\.csv is not text .* set data\.encoding"):
        read(text.encode("cp1252"))


def test_faults_are_counted_and_rejected_rows_written_out(read, tmp_path):
    (tmp_path / "items.csv").write_text("item,brand\n007,old\n007,new\n")
    faults = [
        CLEAN.splitlines()[1],
        "1234567890123456788,8,view,2025-03-14T10:00:00Z,inf,DE",
        "1234567890123456788,8,click,2025-03-14T10:00:00Z,,DE",
        "404,7,click,2025-03-14T10:00:00Z,1,DE",
        "1234567890123456788,9,view,yesterday,1,DE",
        "1234567890123456788,9,vi",
    ]
    rows, summary = read(CLEAN + "\n".join(faults), data={"items": "items.csv"})
    assert summary["counts"] == {
        "duplicate events merged": 1,
        "duplicate keys among the items; the last row holds": 1,
        "infinite numbers in 'price' taken as missing": 1,
        "rows whose item is not among the items": 2,
        "records, with those of the catalogs: 9 used, 3 rejected, 0 filtered": 12,
    }
    assert set(rows["brand"].dropna()) == {"new"}
    rejected = pd.read_csv(next(tmp_path.glob("work/cache/label-*/_rejected.csv")))
    assert set(rejected["file"]) == {str(tmp_path / "log.csv")}
    assert dict(zip(rejected["line"], rejected["reason"], strict=True)) == {
        9: "event on an unknown search",
        10: "no readable value in 'time'",
        11: "3 fields instead of 6",
    }


def test_a_last_line_cut_off_within_the_event_is_rejected(read):
    rows, summary = read("time,search,item,event\n1,s,a,view\n1,s,b,view\n1,s,b,cli")
    assert grades(rows, "item") == {"a": 0, "b": 0}
    assert summary["rejected"] == {"no readable value in 'event'": 1}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"limits": {"rejected_share": 0.1}}, r"1 of 5 rows were rejected(.|\n)*_rejected\.csv"),
        ({"limits": {"list_length": 1}, "columns": {"lists": {"country": "A"}}}, "list_length"),
    ],
)
def test_past_a_limit_the_run_fails(read, sections, message):
    with pytest.raises(ClickrankError, match=message):
        read(CLEAN + "cut,off", **sections)


def test_a_query_that_is_too_long_is_named(read):
    with pytest.raises(ClickrankError, match=r"6789'} has 3 items, over limits\.rows_per_query"):
        read(CLEAN + CLEAN.splitlines()[1].replace("007", "8"), limits={"rows_per_query": 2})
