import gzip
import uuid
import zipfile
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clickrank import ClickrankError
from clickrank.config import Dialect
from clickrank.io.context import ReadContext
from clickrank.io.formats.tables import read_table
from clickrank.io.sources import Source
from clickrank.pipeline.stages import ingest
from tests.helpers import GRADED, edit, labelled


def log(search):
    return f"search,item,grade\n{search},a,1\n{search},b,0\n".encode()


def run(folder, path):
    return labelled(edit(folder / "c.toml", data={"interactions": path}, columns=GRADED))


def rows_of(path):
    context = ReadContext(Source(url=str(path)), Dialect(), 1_000)
    table = pa.concat_tables(read_table(context)).drop_columns("__line")
    assert not context.rejections
    return [list(row.values()) for row in table.to_pylist()]


def test_every_file_of_a_folder_is_read_or_named(tmp_path):
    logs, elsewhere = tmp_path / "logs", tmp_path / "elsewhere"
    (logs / "_temporary").mkdir(parents=True)
    elsewhere.mkdir()
    for name in ("a.log", "b.csv.1", "part-00000", "._a.csv", "_temporary/c.csv", "notes.md"):
        (logs / name).write_bytes(log(name))
    for name in ("c.gz", "d.csv.gzip"):
        (logs / name).write_bytes(gzip.compress(log(name)))
    (logs / "e.csv.zst").write_bytes(pa.compress(log("zst"), "zstd", asbytes=True))
    (logs / "part-00001").write_text('{"search": "json", "item": "a", "grade": 1}\n')
    pd.DataFrame([["parquet", "a", 1]], columns=GRADED.values()).to_parquet(logs / "f.snappy")
    with zipfile.ZipFile(logs / "g.zip", "w") as archive:
        for name in ("1.csv", "2.csv", "__MACOSX/._1.csv"):
            archive.writestr(name, log(name))
    (elsewhere / "h.csv").write_bytes(log("linked"))
    (logs / "more").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(logs)
    (logs / "latest.csv").symlink_to(logs / "a.log")
    (logs / "gone.csv").symlink_to(logs / "absent.csv")
    rows, summary = run(tmp_path, "logs")
    assert set(rows["search"]) == {
        *("a.log", "b.csv.1", "part-00000", "c.gz", "d.csv.gzip", "zst", "json", "parquet"),
        *("1.csv", "2.csv", "linked"),
    }
    assert {name.removeprefix(f"{logs}/") for name in summary["left_out_files"]} == {
        *("._a.csv", "_temporary/c.csv", "notes.md", "g.zip/__MACOSX/._1.csv"),
        *("latest.csv", "gone.csv"),
    }
    assert summary["counts"]["files left out (not named like a data file): notes.md"] == 1
    with pytest.raises(ClickrankError, match=r"No file matches .*\._a\.csv \(hidden"):
        run(tmp_path, "logs/**/*a.csv")
    assert set(run(tmp_path, "logs/._a.csv")[0]["search"]) == {"._a.csv"}


def test_a_file_rewritten_during_a_run_is_not_cached_under_its_old_content(tmp_path, monkeypatch):
    path, read = tmp_path / "log.csv", ingest.ingest_file
    path.write_bytes(log("old"))

    def rewritten_first(*arguments):
        path.write_bytes(log("newer"))
        return read(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ingest, "ingest_file", rewritten_first)
        with pytest.raises(ClickrankError, match="changed while it was being read"):
            run(tmp_path, "log.csv")
    path.write_bytes(log("old"))
    assert set(run(tmp_path, "log.csv")[0]["search"]) == {"old"}


@pytest.mark.parametrize(
    "rest",
    ["8,b,c\n", '8,b,"blue\n9,b,c\n', '8,b,c\n9,b,12"\n', "8,b,c\n" * 2_000_000],
    ids=["to the end", "to another quote", "to an inch mark", "beyond a block"],
)
def test_a_quote_that_hides_rows_is_an_error(tmp_path, rest):
    (path := tmp_path / "a.csv").write_text('x,y,z\n6,a,b\n7,a,"red shoes\n' + rest)
    with pytest.raises(ClickrankError, match="line 3: a quote is never closed"):
        rows_of(path)


def test_quotes_in_tab_separated_files(tmp_path):
    titles = ['12" pan', '"red shoes', '"best" pan', 'pan 9"']
    (path := tmp_path / "a.tsv").write_text("x\ty\n" + "".join(f"1\t{t}\n" for t in titles))
    assert rows_of(path) == [["1", title] for title in titles]
    for separator in "\t,":
        quoted = pd.DataFrame({"x": "1", "y": [*titles, "two,\nlines"]})
        quoted.to_csv(path, sep=separator, index=False)
        assert rows_of(path) == quoted.to_numpy().tolist()


def test_lines_that_are_wrapped_in_quotes_are_named_as_such(tmp_path):
    (path := tmp_path / "a.csv").write_text('"x,y"\n"1,""a"""\n')
    with pytest.raises(ClickrankError, match="each whole line is wrapped in quotes"):
        rows_of(path)


def test_parquet_views_uuids_and_int96(tmp_path):
    key, late = uuid.UUID(int=7), datetime(9999, 12, 31)
    table = {
        "search": pa.array(["s"], pa.string_view()),
        "item": pa.array([key.bytes], pa.uuid()),
        "grade": [1],
        "tags": pa.array([["a", "b"]], pa.list_(pa.string_view())),
        "until": [late],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    row = run(tmp_path, "a.parquet")[0].iloc[0]
    assert [row["search"], row["item"], *row["tags"]] == ["s", str(key), "a", "b"]
    assert row["until"].year == 9999
