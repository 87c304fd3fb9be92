"""Two versions on the same queries, which neither has seen."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.evaluation.metrics import SCALES
from clickrank.evaluation.segments import by_level
from clickrank.evaluation.statistics import paired_difference
from clickrank.gate.changes import SeenQueries
from clickrank.gate.checks import MIN_QUERIES, held_out_bundle
from clickrank.gate.sample import TestQueries, measured
from clickrank.io.fields import QUERY
from clickrank.model.bundle import Bundle
from clickrank.model.registry import Version
from clickrank.ranking.scorer import Scorer
from clickrank.results.release import Paired, PairedVersions
from clickrank.util.errors import ClickrankError


def compare(
    workdir: Path, first: Version, second: Version, trusted: Collection[str]
) -> PairedVersions:
    """On the test queries of the newer one's run, or else of the other's."""
    bundles = [held_out_bundle(version, trusted) for version in (first, second)]
    if bool(bundles[0].recommending) != bool(bundles[1].recommending):
        raise ClickrankError("Only one of them has [recommend].")
    learned = np.concatenate([SeenQueries.load(v.path).learned for v in (first, second)])
    problems = []
    for version in sorted([first, second], key=lambda version: -version.number):
        try:
            queries = _test_queries(workdir, version, bundles)
            return _paired(queries, learned, bundles)
        except ClickrankError as error:
            problems.append(error)
    raise problems[0]


def _test_queries(workdir: Path, version: Version, bundles: list[Bundle]) -> TestQueries:
    place = TestQueries.place(workdir, version.lineage["made_from"])
    queries = None
    with suppress(OSError):
        queries = TestQueries.load(place.path) if place.is_intact() else None
    if not queries or not queries.parts:
        raise ClickrankError(f"The test queries of {version} are not in the workdir's cache.")
    needed = {name for bundle in bundles for name in Scorer(bundle).activity_columns}
    if not needed <= set(queries.column_names()):
        raise ClickrankError(f"The test queries of {version} lack the other's activity columns.")
    return queries


def _paired(queries: TestQueries, learned: np.ndarray, bundles: list[Bundle]) -> PairedVersions:
    def unseen() -> Iterator[pa.Table]:
        for lists in map(queries.read, queries.parts):
            if (is_unseen := ~np.isin(lists[QUERY].to_numpy(), learned)).any():
                yield lists.filter(is_unseen)

    count = sum(len(lists[QUERY].unique()) for lists in unseen())
    if count < MIN_QUERIES:
        raise ClickrankError(
            f"That takes {MIN_QUERIES} test queries that neither saw, and there are {count}."
        )
    first, second = (measured(unseen(), bundle) for bundle in bundles)
    metrics = {m: _difference(first, second, m) for m in first if m not in SCALES.values()}
    segments = {
        f"{by}: {level}": _difference(first[is_in], second[is_in], queries.metric)
        for by, level, is_in in by_level(queries.segments().loc[first.index])
        if is_in.sum() >= MIN_QUERIES
    }
    return PairedVersions(metrics, queries.metric, segments)


def _difference(first: pd.DataFrame, second: pd.DataFrame, metric: str) -> Paired:
    scales = first[SCALES[metric]].to_numpy() if metric in SCALES else np.ones(len(first))
    before, after = (values[metric].to_numpy() / scales.mean() for values in (first, second))
    lead = paired_difference(after, before, scales / scales.mean())
    return Paired(len(first), float(before.mean()), float(after.mean()), lead)
