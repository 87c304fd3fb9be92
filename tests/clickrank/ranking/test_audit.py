import warnings

import pytest

from clickrank import InputWarning, Ranker
from clickrank.ranking.files import score_file
from tests.helpers import GRADED, graded_rows, project


def warned(ranker, frame, folder):
    """A frame's warnings, which a file of the same rows gets too."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        ranker.score(frame)
    assert all((w.category, w.filename) == (InputWarning, __file__) for w in caught)
    frame.to_csv(folder / "in.csv", index=False)
    count, texts = score_file(ranker, str(folder / "in.csv"), str(folder / "out.csv"), 100)
    assert (count, texts) == (len(frame), [str(w.message) for w in caught])
    return texts


def test_some_new_items_and_missing_values_are_normal(ranker, rows, tmp_path):
    rows.loc[::2, "product_id"] = "new"
    assert warned(ranker, rows.assign(price=None), tmp_path) == []


def test_ids_that_lost_their_zeros_are_named(ranker, rows, tmp_path):
    first = rows["product_id"][0]
    assert warned(ranker, rows.astype({"product_id": int}), tmp_path) == [
        f"{len(rows):,} of {len(rows):,} ids in 'product_id' are unknown to the model: "
        f"it knows '{first}', but not '{int(first)}'."
    ]


def test_without_a_catalog_the_encoders_know_the_ids(train, tmp_path):
    log = graded_rows()
    log["item"] = log["item"].str[1:].str.zfill(5)
    log["user"] = [f"u{row // 8 % 30}" for row in log.index]
    plan = [{"encoder": "frequency", "columns": "user"}]
    config = project(tmp_path, log, GRADED | {"user": "user"}, features=plan)
    ranker = Ranker.load(train(config)["model"])
    assert warned(ranker, log, tmp_path) == []
    [text] = warned(ranker, log.astype({"item": int}), tmp_path)
    assert f"it knows '{log['item'][0]}'" in text
    assert warned(ranker, log.assign(user="new"), tmp_path) == []
    [text] = warned(ranker, log.assign(user=log["user"].str.upper()), tmp_path)
    assert "in 'user' are unknown to the model: it knows 'u0', but not 'U0'" in text


def test_unreadable_values_are_counted_and_missing_ones_are_not(ranker, rows, tmp_path):
    odd = rows.head(5).assign(price=["9.5", "abc", "", "NULL", "cheap"])
    expected = "2 unreadable values in 'price' taken as missing, such as 'abc'."
    assert warned(ranker, odd, tmp_path) == [expected]
    for method in (ranker.rank, ranker.explain):
        with pytest.warns(InputWarning, match=expected):
            method(odd)
