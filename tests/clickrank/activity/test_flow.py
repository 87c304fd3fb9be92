import numpy as np
import pandas as pd

from clickrank import Ranker
from clickrank.evaluation.metrics import ndcg
from tests.clickrank.activity.logs import SHOP, every_event, write
from tests.helpers import edit, output, python, recomputed

SEARCHES, PAGES = SHOP.log(sessions=1_500, days=4)
EVENTS = every_event(SEARCHES, PAGES)
UNSEEN = [f"u{number}" for number in range(40)]


def test_unseen_users_are_ranked_by_their_activity(tmp_path, train):
    config = write(tmp_path, EVENTS[~EVENTS["user_id"].isin(UNSEEN)], train={"refit": True})
    result = train(config)
    assert "activity" in recomputed(result)
    assert result["gate"]["outcome"] == "promoted"
    rows = SEARCHES[SEARCHES["user_id"].isin(UNSEEN)].sort_values(["search_id", "position"])
    frame = rows.drop(columns=["grade", "relevance", "position"])
    frame.to_csv(tmp_path / "in.csv", index=False)
    EVENTS[EVENTS["user_id"].isin(UNSEEN)].to_csv(tmp_path / "events.csv", index=False)
    files = ["--input", tmp_path / "in.csv", "--output", tmp_path / "out.csv"]
    files += ["--activity", tmp_path / "events.csv"]
    done = python("-m", "flows.score", "--model", result["model"], *files)
    assert done.returncode == 0, done.stderr

    def quality(scores):
        lists = pd.factorize(rows["search_id"])[0]
        return np.nanmean(ndcg(lists, rows["grade"].to_numpy(), np.asarray(scores)))

    ranker = Ranker.load(result["model"])
    plain = quality(ranker.fallback.score(frame))
    assert quality(pd.read_csv(tmp_path / "out.csv")["score"]) > plain + 0.08
    assert quality(ranker.score(frame)) > plain - 0.01
    assert recomputed(train(edit(config, evaluate={"cutoffs": [3]}))) == ["evaluate"]


def test_a_cluster_gives_the_same_columns(tmp_path, train):
    config = write(tmp_path, EVENTS[:9_000], limits={"part_rows": 3_000}, train={"rounds": 2})
    alone = output(train(config), "activity")
    on_dask = train(edit(config, cluster={"workers": 1}), tmp_path / "other")
    pd.testing.assert_frame_equal(output(on_dask, "activity"), alone, check_exact=True)
