import numpy as np

from clickrank.data.splits import Queries, assign_subsets
from clickrank.io.fields import SUBSETS
from tests.helpers import GRADED, graded_rows, output, project


def test_last_per_user_leaves_every_user_a_training_query():
    users = np.array([1, 2, 2, 3, 3, 3], np.uint64)
    queries = Queries(np.arange(6, dtype=np.uint64), np.array([0.0, 2, 1, 3, 1, 2]), users)
    subsets = [SUBSETS[n] for n in assign_subsets(queries, "last_per_user", 0.15, 0.15, seed=0)]
    assert subsets == ["train", "test", "train", "test", "train", "validation"]


def test_sessions_stay_in_one_fold_and_anonymous_visitors_are_not_one_user(tmp_path, train):
    log = graded_rows()
    visit = log.index // 24
    log["session"] = log["user"] = np.where(visit < 60, "v" + visit.astype(str), None)
    columns = GRADED | {"session": "session", "user": "user"}
    result = train(project(tmp_path, log, columns, split={"by": "user"}))
    rows = output(result, "label").join(output(result, "split")[["__split", "__fold"]])
    assert set(rows.groupby("session")["__fold"].nunique()) == {1}
    assert rows.loc[rows["user"].isna(), ["__split", "__fold"]].nunique().tolist() == [3, 5]
