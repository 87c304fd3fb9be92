"""A model on rated queries, which have no visitor, no time and few of the log's columns."""

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.dataset import JudgedRows, is_rankable
from clickrank.evaluation.metrics import NDCG, JudgedScores, ndcg
from clickrank.evaluation.statistics import interval, paired_difference
from clickrank.io.fields import GRADE, QUERY
from clickrank.model.bundle import Bundle
from clickrank.ranking.audit import Audit
from clickrank.ranking.scorer import Scorer
from clickrank.util.names import listing
from clickrank.util.notices import Notice

_ORIGIN = "The judgments"


def with_absent_columns(scorer: Scorer, rows: pa.Table) -> tuple[pa.Table, list[Notice]]:
    """With missing values for what the model needs and the rows lack; and a warning about that.

    Without a time, the rows are from just after the model's log, so that its activity counts.
    """
    absent = [name for name in scorer.reader.required if name not in rows.column_names]
    roles, activity = scorer.bundle.columns, scorer.bundle.activity
    for name in absent:
        rows = rows.append_column(name, pa.nulls(len(rows)))
    if activity and roles.time and roles.time not in set(rows.column_names) - set(absent):
        seconds = activity.spec.end + activity.spec.settings.delay_seconds + 1
        moment = pa.scalar(pd.Timestamp(seconds, unit="s", tz="UTC").floor("ms"))
        rows = rows.select([name for name in rows.column_names if name != roles.time])
        rows = rows.append_column(roles.time, pa.repeat(moment, len(rows)))
    if not absent:
        return rows, []
    warning = f"{_ORIGIN} have no {listing(map(repr, absent), 10)}, so the model goes without."
    return rows, [Notice("absent_columns", warning)]


def judged_ndcg(bundle: Bundle, judged: JudgedRows) -> tuple[pd.DataFrame, list[Notice]]:
    """NDCG@10 of the `model` and of a `random` order, for each query that is there to check."""
    scorer = Scorer(bundle)
    audit = Audit(scorer.known_ids)
    parts = [pd.DataFrame({"model": [], "random": []})]
    warnings: list[Notice] = []
    for rows in filter(len, (rows.filter(is_rankable(rows)) for rows in judged.to_check())):
        rows, warnings = with_absent_columns(scorer, rows)
        queries, grades = rows[QUERY].to_numpy(), rows[GRADE].to_numpy()
        scores = scorer.score_batch(scorer.reader.read(rows, _ORIGIN, queries, audit))
        both = {"model": scores, "random": np.zeros(len(rows))}
        parts.append(pd.DataFrame({name: ndcg(queries, grades, both[name]) for name in both}))
    return pd.concat(parts, ignore_index=True), warnings + audit.notices


def judged_scores(bundle: Bundle, judged: JudgedRows) -> JudgedScores:
    values, warnings = judged_ndcg(bundle, judged)
    if values.empty:
        reason = "No rated query to check has items of different grades, so nothing was checked."
        return JudgedScores(queries=0, warnings=[reason])
    return JudgedScores(
        **{NDCG: float(values["model"].mean())},
        queries=len(values),
        interval=interval(values["model"]),
        random=values["random"].mean(),
        lead=paired_difference(values["model"], values["random"]),
        warnings=list(map(str, warnings)),
    )
