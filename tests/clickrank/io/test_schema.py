import pandas as pd
import pyarrow as pa
import pytest

from clickrank import ClickrankError
from clickrank.config import Dialect
from clickrank.io.output import write_table
from clickrank.io.values.conversion import convert
from clickrank.io.values.schema import Schema
from tests.helpers import GRADED, edit, labelled


def read(texts, kind, **dialect):
    return convert(pa.array(texts), kind, Dialect(**dialect), None).to_pylist()


def utc(text):
    return pd.Timestamp(text, tz="UTC")


def test_one_file_decides_for_the_others_and_for_scoring(tmp_path):
    header = "search;item;grade;price;time;made\n"
    (tmp_path / "a.csv").write_text(header + "1;a;yes;1.200;01/02/2025;01/02/2025\n")
    (tmp_path / "b.csv").write_text(header + "2;a;N;3,5;25/03/2025;03/25/2025\n")
    columns = GRADED | {"time": "time"}
    config = edit(tmp_path / "c.toml", data={"interactions": "*.csv"}, columns=columns)
    rows, summary = labelled(config)
    rows = rows.sort_values("search")
    assert rows["price"].tolist() == [1200, 3.5]
    assert rows["__grade"].tolist() == [1, 0]
    assert rows.iloc[0][["time", "made"]].tolist() == [utc("2025-02-01"), utc("2025-01-02")]
    schema = Schema(**summary["schema"].model_dump())
    assert schema.column("price", pa.array(["1.200"]), "").to_pylist() == [1200]
    assert schema.column("price", pa.array(["1.5"]), "").to_pylist() == [1.5]
    assert schema.column("made", pa.array(["03/04/2025"]), "").to_pylist() == [utc("2025-03-04")]


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-10 09:00 GMT+1",
        "2026-01-10 13:30 UTC+5:30",
        "2026-01-10 03:00:00 -05",
        "10.01.2026 09:00 GMT+01:00",
        "Sat Jan 10 09:00:00 +0100 2026",
        "Sat Jan 10 08:00:00 UTC 2026",
        "Sat Jan 10 2026 09:00:00 GMT+0100 (Central European Standard Time)",
        "Sat, 10 Jan 2026 08:00:00 GMT",
        "2026/01/10 5:00 PM",
        "20260110170000",
        "46032.708333333",
    ],
)
def test_spellings_of_one_moment(text):
    assert read([text], "time", timezone="Asia/Tokyo") == [utc("2026-01-10 08:00")]


def test_dates_follow_the_one_order():
    dates = ["25/03/2025", "01/02/2025", "1/2/25"]
    assert read(dates, "time", day_first=False) == [None, utc("2025-01-02"), utc("2025-01-02")]
    assert read(["2025-25-03", "2025/01/02"], "time") == [None, utc("2025-01-02")]
    with pytest.raises(ClickrankError, match="where the year is"):
        read(["26-01-10"], "time")


def test_amounts_and_empty_lists():
    amounts = ["(12.50)", "99 EUR", "USD 1,200.50", "-$5", "($3)", "3.75-", "99 pieces"]
    assert read(amounts, "number") == [-12.5, 99, 1200.5, -5, -3, -3.75, None]
    assert read(["[]", None], "list") == [[], None]


def test_written_text_is_no_formula_and_ids_stay_exact(tmp_path):
    table = pa.table(
        {"=x": ["=1+1", "@f(1)", "-2+3", "-5", "-x7Kq", "+4930", None], "n": [-1.5] * 7}
    )
    write_table(iter([table]), str(tmp_path / "a.csv"))
    written = pd.read_csv(tmp_path / "a.csv", dtype=str, keep_default_na=False)
    assert written["'=x"].tolist() == ["'=1+1", "'@f(1)", "'-2+3", "-5", "-x7Kq", "+4930", ""]
    assert set(written["n"]) == {"-1.5"}
