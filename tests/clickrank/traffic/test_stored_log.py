from clickrank.traffic.log import read_log
from tests.helpers import ROOT, edit, grades, labelled

STORED = ROOT / "tests" / "stored" / "log-1"


def test_a_log_of_format_1_is_still_read(tmp_path):
    answers = [record for record in read_log(STORED) if record.type == "answer"]
    assert [(a.model_ranks, a.teams) for a in answers] == [([], []), ([2, 1, 3], []), ([], [1, 0])]
    rows, result = labelled(edit(tmp_path / "config.toml", data={"interactions": str(STORED)}))
    found = grades(rows[rows["__grade"] > 0], "search_id", "item_id", "user_id", "engine_rank")
    assert found == {("s1", "b", "007", 2): 1, ("s2", "c", "007", 3): 3}
    assert (len(rows), result["candidates"]) == (8, ["item_id", "keyword", "price", "user_id"])


def test_a_log_of_format_2_with_erasures_is_still_read(tmp_path):
    folder = STORED.with_name("log-2")
    rows, result = labelled(edit(tmp_path / "config.toml", data={"interactions": str(folder)}))
    assert grades(rows, "search_id", "item_id", "position") == {
        ("paged", "a", 1): 0,
        ("paged", "b", 2): 0,
        ("paged", "c", 3): 1,
        ("reported", "c", 1): 0,
        ("reported", "a", 2): 3,
    }
    assert result["filtered"]["rows of erased users"] == 3
