"""For `[recommend]`: the candidates of each moment, graded by what the visitor chose."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from clickrank.activity.events import Arrays, Events
from clickrank.activity.features import Touches
from clickrank.activity.memory import touches_of_visitors
from clickrank.activity.spec import TOUCH_SECONDS, Grades
from clickrank.activity.state.handle import ActivityState
from clickrank.activity.state.packed import EVENT, by_time, pack
from clickrank.catalog.catalog import Catalog, catalog_path
from clickrank.io.artifact import write_part
from clickrank.io.fields import (
    BASELINE,
    GRADE,
    IS_SEEN,
    OUTCOME_TIME,
    QUERY,
    ROW,
    SOURCE,
    UNSEEN,
)
from clickrank.io.values.conversion import TYPES
from clickrank.results.rows import ANSWERS, Counted, Labelled, Retrieval, SessionLog
from clickrank.retrieval.baselines import RULES, Baselines, ranks_in
from clickrank.retrieval.columns import COLUMNS, FOR_YOU, KINDS
from clickrank.retrieval.moments import MIN_MOMENTS, Moment, at_steps, of_each_kind
from clickrank.retrieval.neighbours import Neighbours
from clickrank.retrieval.pool import Pool
from clickrank.retrieval.retriever import NO_ROWS, Retriever
from clickrank.retrieval.steps import as_searches, sampled, steps_in
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys
from clickrank.util.workers import Threads, Workers
from encoders.columns.batch import Batch
from encoders.columns.hashing import scramble
from encoders.columns.sums import look_up

_RANKS = [
    IS_SEEN,
    *dict.fromkeys(BASELINE + name for names in RULES.values() for name in names),
    *(UNSEEN + name for name in ("popularity", "co_visitation")),
]


def candidates(
    out: Path,
    workers: Workers,
    log: SessionLog,
    counted: Counted,
    start: float,
    kinds: Collection[str],
    n_candidates: int,
    n_moments: int,
    part_rows: int,
) -> Labelled:
    """The neighbours must be from before `start`."""
    retriever = Retriever(Neighbours.load(counted.path), log.spec)
    following, orders = (
        at_steps(retriever, steps, _touches_before(log, workers, as_searches(steps), start))
        for steps in _sample(log, workers, start, n_moments)
    )
    if not (moments := of_each_kind(retriever, following, orders, kinds, n_moments)):
        raise ClickrankError(
            f"The log's last part has under {MIN_MOMENTS} events that follow an earlier one of "
            "their visitor, and as few orders of several items, so there is nothing to learn from. "
            "Check that columns.session, columns.user or columns.order groups its rows."
        )
    ids = _ids_of(log, moments)
    queries = row_keys({"id": ids[log.columns.search[0]].combine_chunks()}, ["id"])
    n_parts = -(-len(moments) * n_candidates // part_rows)
    parts = (
        (number, ids.take(rows), [moments[row] for row in rows])
        for number, rows in enumerate(np.array_split(queries.argsort(), n_parts))
    )
    catalogs = [
        Catalog.load(catalog_path(log.path, subject)).only(names)
        for subject, names in log.catalogs.items()
    ]
    writer = _Writer(out, log, catalogs, retriever, Baselines(retriever), n_candidates)
    grades = sum(Threads().map(writer.write, parts), Counter[int]())

    log.copy_side_files(out)
    counts = Counter(moment.visitor.kind for moment in moments)
    of_kinds = {KINDS[kind]: counts[kind] for kind in sorted(counts)}
    first = max(start, min(moment.time for moment in moments))
    return replace(
        Labelled(**{field.name: getattr(log, field.name) for field in fields(Labelled)}),
        path=out,
        queries=len(moments),
        grades=Counter(dict(sorted(grades.items()))),
        retrieval=Retrieval(retriever.n_items, first, of_kinds),
    )


@dataclass(frozen=True)
class _Writer:
    out: Path
    log: SessionLog
    catalogs: list[Catalog]
    retriever: Retriever
    baselines: Baselines
    n_candidates: int

    def write(self, part: tuple[int, pa.Table, list[Moment]]) -> Counter[int]:
        """A part's candidates, and its answers. Returns how many rows have each grade."""
        number, ids, moments = part
        retriever = self.retriever
        lists, features, ranks = [], [], []
        for moment in moments:
            visitor = moment.visitor
            pool = retriever.gather(visitor)
            given = visitor.rows if visitor.is_given else NO_ROWS
            best = retriever.best(pool, visitor.kind, self.n_candidates, given)
            # XGBoost breaks ties by the order of rows, which must therefore mean nothing.
            lists.append(best[scramble(retriever.keys[best] + np.uint64(moment.key)).argsort()])
            features.append(retriever.describe(visitor, pool, lists[-1]))
            ranks.append(self._ranks(moment, pool, given))

        asking, rows = _flat(lists)
        answering, answers = _flat([moment.answers for moment in moments])
        wanted = np.concatenate([moment.grades for moment in moments]).astype(np.uint8)
        places = pd.Index(asking << 32 | rows).get_indexer(answering << 32 | answers)
        grades = np.zeros(len(rows), np.uint8)
        grades[places[places >= 0]] = wanted[places >= 0]

        table = self._rows(ids, moments, asking, rows, grades)
        described = dict(zip(COLUMNS, np.hstack(features), strict=True))
        write_part(self.out, number, pa.table(table | described))
        table = self._rows(ids, moments, answering, answers, wanted)
        of_rules = {name: np.concatenate([own[name] for own in ranks]) for name in _RANKS}
        write_part(self.out / ANSWERS, number, pa.table(table | of_rules | {ROW: places}))
        return Counter({grade: int(n) for grade, n in enumerate(np.bincount(grades)) if n})

    def _ranks(self, moment: Moment, pool: Pool, given: np.ndarray) -> dict[str, np.ndarray]:
        """Of the answers, under each rule. NaN for a rule of another kind."""
        visitor, answers = moment.visitor, moment.answers
        absent = np.full(len(answers), np.nan)
        ranks = defaultdict[str, np.ndarray](lambda: absent)
        seen = np.append(visitor.rows, visitor.bought)
        ranks[IS_SEEN] = np.isfinite(ranks_in(seen[seen >= 0], answers, NO_ROWS))
        for name, rows in self.baselines.lists(visitor, pool).items():
            ranks[BASELINE + name] = ranks_in(rows, answers, given)
            if visitor.kind == FOR_YOU and UNSEEN + name in _RANKS:
                ranks[UNSEEN + name] = ranks_in(rows, answers, seen)
        return ranks

    def _rows(
        self,
        ids: pa.Table,
        moments: list[Moment],
        numbers: np.ndarray,
        items: np.ndarray,
        grades: np.ndarray,
    ) -> dict[str, pa.Array]:
        """As the `label` stage writes them. `numbers` has each row's moment."""
        roles = self.log.columns
        texts = {name: ids[name].combine_chunks() for name in ids.column_names}
        seconds = np.array([moment.time for moment in moments])[numbers]
        times = pa.array(np.round(seconds * 1e6).astype(np.int64)).cast(TYPES["time"])
        columns = {name: values.take(numbers) for name, values in texts.items()} | {
            roles.item: self.retriever.trained_ids(items),
            str(roles.time): times,
            OUTCOME_TIME: times,
            QUERY: pa.array(row_keys(texts, roles.search[:1])[numbers]),
            GRADE: pa.array(grades),
            SOURCE: pa.array(np.array([moment.source for moment in moments], np.int32)[numbers]),
        }
        batch = Batch(columns, len(numbers), times=seconds)
        for catalog in self.catalogs:
            catalog.fill(batch)
        return batch.columns


def _flat(lists: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each member, the number of its list; and the members."""
    return np.arange(len(lists)).repeat(list(map(len, lists))), np.concatenate(lists)


def _sample(log: SessionLog, workers: Workers, start: float, size: int) -> list[Arrays]:
    """Of both sorts that `steps_in` gives."""
    kept: list[list[Arrays]] = [[], []]
    for of_part in workers.map(partial(_steps, log, start, size), log.parts):
        pairs = zip(kept, of_part, strict=True)
        kept = [[sampled(Arrays.joined([*old, new]), size)] for old, new in pairs]
    return [steps for (steps,) in kept]


def _steps(log: SessionLog, start: float, size: int, part: int) -> list[Arrays]:
    touches = Events.from_table(log.read(part))
    is_sale = Grades(log.spec).is_sale(touches["name"])
    return [sampled(steps, size) for steps in steps_in(touches, is_sale, start)]


def _touches_before(
    log: SessionLog, workers: Workers, searches: np.ndarray, start: float
) -> Touches:
    """Through the state that the service uses, so that both remember the same."""
    if not len(searches):
        return Touches.of([])
    parts = workers.map(partial(_touches_of, log, searches, start), log.parts)
    events = by_time(np.concatenate(list(parts), dtype=EVENT))
    return ActivityState.empty(log.spec).replay_touches(events, searches)


def _touches_of(log: SessionLog, searches: np.ndarray, start: float, part: int) -> np.ndarray:
    """Earlier purchases are with the neighbours."""
    touches = Events.from_table(log.read(part))
    since = start - log.spec.settings.delay_seconds - TOUCH_SECONDS
    return touches_of_visitors(pack(touches.take(touches["time"] >= since), log.spec), searches)


def _ids_of(log: SessionLog, moments: list[Moment]) -> pa.Table:
    """Of each moment, its session and its user, as texts. Its own is the same in every run."""
    roles = log.columns
    own = pa.array([f"{KINDS[moment.visitor.kind]}-{moment.key:016x}" for moment in moments])
    ids = dict.fromkeys(roles.search, own)
    for role in ("session", "user"):
        if name := getattr(roles, role):
            keys = np.array([getattr(moment, role) for moment in moments], np.uint64)
            ids[name] = _texts(log.ids_folder(role), keys)
    return pa.table(ids)


def _texts(folder: Path, keys: np.ndarray) -> pa.Array:
    tables = (pq.read_table(path) for path in sorted(folder.iterdir()))
    known = pa.concat_tables(t.filter(pd.Index(t["key"].to_numpy()).isin(keys)) for t in tables)
    distinct, firsts = np.unique(known["key"].to_numpy(), return_index=True)
    places = look_up(distinct, firsts, keys, -1)
    return known["id"].combine_chunks().take(pa.array(places, mask=places < 0))
