"""Home Depot as a contest, under the protocol of `homedepot.py`."""

from pathlib import Path

import pandas as pd

from benchmarks.contest import Contest
from benchmarks.handmade import similarities, with_percentiles
from benchmarks.homedepot import ITEM, QUERY, TITLE, HomeDepot
from benchmarks.problem import Problem, last_searches


def contest(folder: Path, validation: bool = False) -> Contest:
    data = HomeDepot.prepare(folder, validation)

    def as_lists(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.assign(search_id=pd.util.hash_array(rows[QUERY].to_numpy()).astype(str))
        return rows.sort_values("search_id", kind="stable", ignore_index=True)

    training, held_out = as_lists(data.training), as_lists(data.held_out)

    def for_rivals() -> tuple[Problem, pd.DataFrame]:
        rows = pd.concat([training, held_out], ignore_index=True)
        texts = {name: rows[name].str.lower() for name in (QUERY, TITLE)}
        numbers = similarities(texts[QUERY], texts[TITLE], texts[TITLE][: len(training)])
        numbers = with_percentiles(numbers, rows["search_id"])
        rows = rows.assign(**texts, brand=texts[TITLE].str.split().str[0]).join(numbers)
        known, new = rows[: len(training)], rows[len(training) :]
        problem = Problem(
            known,
            last_searches(known),
            known[[ITEM]],
            [*texts, "brand", *numbers],
            encoded=[[ITEM], ["brand"]],
            texts=list(texts),
        )
        return problem, new.drop(columns="grade")

    return Contest(data.config, held_out, for_rivals)
