"""MQ2008, of Microsoft's LETOR 4.0, in its first fold: train on S1 to S4, and score S5."""

from pathlib import Path

import pandas as pd
from sklearn.datasets import load_svmlight_file

from benchmarks.common import PUBLIC_DATA, write_config
from benchmarks.contest import Contest
from benchmarks.problem import Problem, has_mixed_grades, last_searches

FEATURES = [f"feature_{number}" for number in range(1, 47)]


def read(path: Path) -> pd.DataFrame:
    values, grades, queries = load_svmlight_file(path, n_features=len(FEATURES), query_id=True)
    documents = [line.split("docid = ")[1].split()[0] for line in path.read_text().splitlines()]
    rows = pd.DataFrame(values.toarray(), columns=FEATURES)
    return rows.assign(search_id=queries.astype(str), item_id=documents, grade=grades.astype(int))


def contest(folder: Path, validation: bool = False) -> Contest:
    *files, last = [PUBLIC_DATA / "mq2008" / f"S{n}.txt" for n in range(1, 5 if validation else 6)]
    data = {"interactions": [str(file.resolve()) for file in files], "format": "letor"}
    config = write_config(folder / "mq2008.toml", name="mq2008", data=data)
    rows, later = pd.concat(map(read, files), ignore_index=True), read(last)
    problem = Problem(rows, last_searches(rows), rows[["item_id"]], FEATURES, item_is_feature=False)
    held_out = later[has_mixed_grades(later)]
    return Contest(config, held_out, lambda: (problem, held_out.drop(columns="grade")))
