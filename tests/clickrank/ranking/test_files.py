import csv
import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from clickrank import ClickrankError, Ranker
from clickrank.ranking.files import score_file
from tests.helpers import python

HEADER = ["user_id", "device", "product_id", "keywords"]
KEYWORDS = st.lists(st.text('ab ,\t"\n', max_size=5), min_size=1, max_size=8)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_a_scored_file_keeps_its_rows_and_their_order(result, rows, tmp_path, suffix):
    rows = rows.sample(frac=1, random_state=0, ignore_index=True)
    rows.to_parquet(tmp_path / "in.parquet")
    target = tmp_path / f"out{suffix}"
    score_file(Ranker.load(result["model"]), str(tmp_path / "in.parquet"), str(target), 100)
    scored = {
        ".csv": lambda: pd.read_csv(target, dtype={"product_id": str}),
        ".parquet": lambda: pd.read_parquet(target),
        ".jsonl": lambda: pd.read_json(target, lines=True, dtype={"product_id": str}),
    }[suffix]()
    assert list(scored) == [*rows, "score", "rank"]
    assert scored["product_id"].tolist() == rows["product_id"].tolist()
    np.testing.assert_allclose(scored["score"], rows["evaluated"])
    ranks = scored.groupby("search_id")["score"].rank(ascending=False, method="first")
    np.testing.assert_array_equal(scored["rank"], ranks)


def test_the_score_command_uses_a_moved_bundle(result, rows, tmp_path, prefect_url):
    moved = shutil.copytree(result["model"], tmp_path / "moved")
    rows.to_csv(tmp_path / "in.csv", index=False)
    files = ["--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv"]
    done = python("-m", "flows.score", "--model", moved, *files)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["score"], rows["evaluated"])


def scored_ids(ranker, suffix, write):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, f"in{suffix}"), Path(folder, "out.parquet")
        with source.open("w", newline="") as file:
            write(file)
        try:
            count, _ = score_file(ranker, str(source), str(target), 3)
        except ClickrankError:
            assert not target.exists()
            raise
        scored = pd.read_parquet(target)
    assert count == len(scored) == scored["score"].count()
    return scored["product_id"].tolist()


@given(KEYWORDS)
def test_every_row_of_a_valid_file_comes_back(ranker, keywords):
    lines = [["u7", "phone", f"{n:05}", text] for n, text in enumerate(keywords)]
    ids = scored_ids(ranker, ".csv", lambda file: csv.writer(file).writerows([HEADER, *lines]))
    assert ids == [line[2] for line in lines]


@settings(max_examples=100)
@given(st.lists(st.text('ab ,\t"', max_size=4), min_size=1, max_size=6), st.sampled_from(",\t"))
@example(["bags", '"red shoes', "bags"], ",")
@example(["bags", '"red shoes', '12" pan', "bags"], "\t")
def test_every_row_of_an_unescaped_file_comes_back_or_it_is_refused(ranker, keywords, mark):
    lines = [["u7", "phone", f"{n:05}", text] for n, text in enumerate(keywords)]
    text = "".join(mark.join(line) + "\n" for line in [HEADER, *lines])
    try:
        ids = scored_ids(ranker, ".csv" if mark == "," else ".tsv", lambda file: file.write(text))
    except ClickrankError as error:
        assert "line" in str(error)
    else:
        assert ids == [line[2] for line in lines] or ids == ids_by_the_standard(text, mark), text


def ids_by_the_standard(text, mark):
    """Two stray quotes can make one valid value of several lines."""
    return [row[2] for row in csv.reader(io.StringIO(text), delimiter=mark, strict=True)][1:]


def test_a_file_that_is_not_read_is_named(ranker, rows, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in ("a.csv", "b.csv", "notes.pdf"):
        rows.to_csv(folder / name, index=False)
    count, [warning] = score_file(ranker, str(folder), str(tmp_path / "out.csv"))
    assert count == 2 * len(rows)
    assert warning == f"{folder / 'notes.pdf'} is left out: not named like a data file."
