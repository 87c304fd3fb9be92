"""Training one ranker on one data set, and scoring its held-out lists."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.contest import Contest
from benchmarks.problem import Problem, Table, Tables
from benchmarks.results import CATBOOST, LIGHTGBM, ON_OUR_FEATURES, OURS, RULE, Cell
from benchmarks.rivals import Attempt, CatBoost, LightGBM, Rival, best_column
from clickrank import Ranker
from clickrank.features.table import FeatureTable, parts_of
from clickrank.io.fields import TRAIN, VALIDATION
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.preflight import checked_config
from clickrank.ranking.activity import activity_of
from clickrank.util.groups import run_numbers


@dataclass
class Race:
    """One data set. What several rankers need is prepared once."""

    contest: Contest
    cache: Cache
    threads: int
    fit_seconds: float
    start_prefect: Callable[[], Any]
    _rivals: dict[str, tuple[Rival, pd.DataFrame]] = field(default_factory=dict)

    def untuned(self, name: str) -> Cell:
        if name == OURS or name in self.contest.variants:
            return self._ours(self.contest.variants.get(name, self.contest.config))
        if name == RULE:
            problem, candidates = self._handmade
            rule, score = best_column(problem.tables)
            return self._cell(score(candidates), rule)
        rival, candidates = self._rival(name)
        found = rival.attempt({})
        return self._cell(rival.refit(found.params)(candidates), _listed(found), found)

    def tuned(self, name: str, untuned: Cell, minutes: float) -> Cell:
        if name == OURS:
            self.start_prefect()
            from flows.tune import tune

            result = tune(str(self.contest.config), str(self.cache.workdir), minutes)
            return self._ours(Path(result["config"]), f"kept {'; '.join(result['kept']) or 'none'}")
        rival, candidates = self._rival(name)
        attempts = rival.tune(60 * minutes)
        start = Attempt(*untuned.attempt)
        best, tried = max([start, *attempts], key=lambda a: a.score), f"{len(attempts)} tried"
        if best is start:
            return Cell(untuned.ndcg, f"{tried}, kept none", start)
        return self._cell(rival.refit(best.params)(candidates), f"{tried}, {_listed(best)}", best)

    def _cell(self, scores: np.ndarray, note: str, attempt: tuple = ()) -> Cell:
        return Cell(self.contest.ndcg(np.asarray(scores)).tolist(), note, attempt)

    def _ours(self, config: Path, note: str = "") -> Cell:
        """The stages of `clickrank train` that make the model, which need no Prefect."""
        ranker = Ranker.load(Pipeline(checked_config(config), self.cache).publish().path)
        scores = ranker.score(self.contest.candidates, self.contest.activity)
        rounds = f"{ranker.bundle.booster.num_boosted_rounds()} rounds"
        return self._cell(scores, ", ".join(filter(None, [note, rounds])))

    def _rival(self, name: str) -> tuple[Rival, pd.DataFrame]:
        """With its candidates. It is kept, so that tuning need not bin its tables again."""
        if name not in self._rivals:
            self._rivals[name] = self._new_rival(name)
        return self._rivals[name]

    def _new_rival(self, name: str) -> tuple[Rival, pd.DataFrame]:
        run: dict[str, Any] = {"threads": self.threads, "fit_seconds": self.fit_seconds}
        if name == ON_OUR_FEATURES:
            pipeline = Pipeline(checked_config(self.contest.config), self.cache)
            tables = our_tables(pipeline, self.contest.activity)
            return LightGBM(tables, **run), self.contest.candidates
        problem, candidates = self._handmade
        library = {LIGHTGBM: LightGBM, CATBOOST: CatBoost}[name]
        return library(problem.tables, texts=problem.texts, **run), candidates

    @cached_property
    def _handmade(self) -> tuple[Problem, pd.DataFrame]:
        return self.contest.for_rivals()


def our_tables(pipeline: Pipeline, activity: pd.DataFrame | None = None) -> Tables:
    """All rows of the tables that our trees are fitted on, with our position correction."""
    ranker = Ranker.load(pipeline.publish().path)

    def features_of(rows: pd.DataFrame) -> Any:
        batch = ranker.reader.read(rows)
        if activity is not None:
            ranker.add_activity(batch, ranker.memory(activity_of(ranker.bundle, activity)[0]))
        return ranker.bundle.matrix(batch)

    tested = pipeline.target_encode()
    final = pipeline.variant(pipeline.config, pipeline.fit()).target_encode()
    tables = _table(tested, TRAIN), _table(tested, VALIDATION), _table(final, TRAIN)
    return Tables(*tables, features_of)


def _table(features: FeatureTable, subset: str) -> Table:
    parts = [features.examples(part, subset) for part in parts_of(features, subset)]
    grades, queries, offsets = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("grades", "queries", "offsets")
    )
    matrix = sparse.vstack([part.matrix for part in parts], format="csr")
    return Table(matrix, grades, run_numbers(queries), offsets=offsets)


def _listed(attempt: Attempt) -> str:
    return ", ".join(
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in attempt.params.items()
    )
