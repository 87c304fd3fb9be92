"""The default plan on simulated judgments, where only the text says what is relevant."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.common import write_config
from clickrank import Ranker
from tests.helpers import pipeline

SCRIPTS = {
    "latin": ("abcdefghiklmnoprstuvw", " "),
    "japanese": ("アイウエオカキクケコサシスセソタチツテト赤青靴鞄机", ""),
    "thai": ("กขคงจฉชซญดตถทนบปผพฟมยรลวสหอ", ""),
}


def judgments(seed, script, queries):
    """Every query is new and has a typo. Its words are in the class, the description or both."""
    random, (letters, space), rows = np.random.default_rng(seed), SCRIPTS[script], []

    def word():
        return "".join(random.choice(list(letters), 7))

    for search in range(queries):
        kind, material = word(), word()
        typed = space.join([material[:-1], kind[:5] + kind[6:]])
        for _ in range(8):
            is_kind, is_material = random.random(2) < 0.5
            about = [*(word() for _ in range(12)), material if is_material else word()]
            row = {"search": search, "keywords": typed, "item": f"{seed}-{len(rows)}"}
            row |= {"class": kind if is_kind else word(), "about": space.join(about)}
            rows.append(row | {"grade": 2 * is_kind + is_material})
    return pd.DataFrame(rows)


@pytest.mark.parametrize("script", SCRIPTS)
def test_unseen_queries_with_typos_are_matched_in_short_and_long_columns(tmp_path, script):
    judgments(0, script, 80).to_csv(tmp_path / "log.csv", index=False)
    config = write_config(
        tmp_path / "text.toml",
        name="text",
        data={"interactions": "log.csv"},
        columns={"search": "search", "query": ["keywords"], "item": "item", "label": "grade"},
        train={"rounds": 40, "early_stopping": 0, "refit": False, "params": {"eta": 0.3}},
    )
    with pipeline(config) as stages:
        ranker = Ranker.load(stages.publish().path)
        (step,) = (step for step in stages.encode().plan if step.encoder == "text_match")
    assert set(step.columns) == {"keywords", "class", "about"}
    new = judgments(1, script, 20)
    new["score"] = ranker.score(new.drop(columns="grade"))
    best = new.loc[new.groupby("search")["score"].idxmax(), "grade"].to_numpy()
    assert (best == new.groupby("search")["grade"].max()).mean() >= 0.9
    np.testing.assert_array_equal(ranker.score(new[:8].drop(columns="grade")), new["score"][:8])
