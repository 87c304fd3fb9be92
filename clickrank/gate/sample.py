"""Queries that hold all it takes to score any version on them, for the gate and for people."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.dataset import is_rankable
from clickrank.evaluation.metrics import looks_of, measure, normalised, worth_of
from clickrank.io.artifact import Artifact, write_part
from clickrank.io.fields import GRADE, PREFIX, QUERY, SPLIT, SUBSETS, TEST
from clickrank.io.shuffle import buckets_of
from clickrank.model.bundle import Bundle
from clickrank.ranking.scorer import Scorer
from clickrank.results.fit import Fit
from clickrank.results.run import SEGMENTS, Run
from encoders.columns.arrays import to_arrow

_SAMPLE_PARTS = 4
_IS_SHOWN, _LOOKS, _WORTH = (PREFIX + name for name in ("is_shown", "looks", "worth"))


@dataclass(frozen=True)
class TestQueries(Artifact):
    """Those of one run. They hold visitors' data, so they stay in the cache and not the version."""

    metric: str
    """The one that decided in that run."""

    @staticmethod
    def place(workdir: Path, made_from: str) -> Artifact:
        return Artifact(workdir / "cache" / f"test_queries-{made_from.rpartition('-')[2]}")

    @classmethod
    def keep(cls, run: Run, artifact: Artifact) -> None:
        def write(out: Path) -> "TestQueries":
            rows = first_parts(run.fit)
            rows = rows.filter(is_rankable(rows) & is_test(rows))
            for part, lists in enumerate(whole_lists(run.fit, rows)):
                write_part(out, part, lists)
            shutil.copy(run.evaluated.path / SEGMENTS, out)
            return cls(out, run.evaluated.deciding_metric)

        with artifact.lock():
            artifact.write(write)

    def segments(self) -> pd.DataFrame:
        return pd.read_parquet(self.path / SEGMENTS)


def first_parts(fit: Fit) -> pa.Table:
    """A random sample of whole queries, with their subset and their activity."""
    tables = []
    for part in fit.labelled.parts[: round(_SAMPLE_PARTS / fit.labelled.shown_share)]:
        rows = fit.labelled.read(part)
        if fit.activity:
            rows = fit.activity.added_to(rows, part, fit.activity.columns)
        tables.append(rows.append_column(SPLIT, pa.array(fit.data.subsets(part))))
    return pa.concat_tables(tables)


def is_test(rows: pa.Table) -> np.ndarray:
    return rows[SPLIT].to_numpy() == SUBSETS.index(TEST)


def whole_lists(fit: Fit, rows: pa.Table) -> Iterator[pa.Table]:
    """The rows with the candidates that were not shown. A part at a time: those may be many."""
    parts = buckets_of(rows[QUERY].to_numpy(), len(fit.data.parts))
    for part in np.unique(parts):
        shown = rows.filter(parts == part)
        lists = fit.data.with_unshown(shown)
        added = {
            _IS_SHOWN: np.arange(len(lists)) < len(shown),
            _LOOKS: looks_of(lists, fit.features.attention, fit.labelled.columns.position),
            _WORTH: worth_of(lists, fit.calibrated.valuation if fit.calibrated else None),
        }
        for name, values in added.items():
            if values is not None:
                lists = lists.append_column(name, pa.array(values))
        yield lists


def measured(parts: Iterable[pa.Table], bundle: Bundle | None) -> pd.DataFrame:
    """A row for each query of `whole_lists`, under its key. Without a bundle, of a random order."""
    scorer = Scorer(bundle) if bundle else None
    values = []
    keys = []
    for lists in parts:
        is_shown = lists[_IS_SHOWN].to_numpy()
        scores = _scores(scorer, lists) if scorer else np.zeros(len(lists))
        queries, grades, looks, worth = (
            lists[name].to_numpy()[is_shown] if name in lists.column_names else None
            for name in (QUERY, GRADE, _LOOKS, _WORTH)
        )
        assert queries is not None and grades is not None
        values.append(measure(queries, grades, scores[is_shown], looks, worth=worth))
        keys.append(pd.unique(queries))
    return normalised(values).set_axis(np.concatenate(keys))


def _scores(scorer: Scorer, lists: pa.Table) -> np.ndarray:
    batch = scorer.reader.read(lists, "Today's log", lists[QUERY].to_numpy())
    stored = [name for name in scorer.activity_columns if name in lists.column_names]
    batch.columns |= {name: to_arrow(lists[name]) for name in stored}
    return scorer.score_batch(batch)
