"""`clickrank.train`: the stages of a training run on tables in memory, with no server."""

import hashlib
import html
import os
import shutil
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tomlkit

from clickrank.config import Dialect
from clickrank.config.loading import validated
from clickrank.io.artifact import Artifact
from clickrank.model.bundle import Bundle
from clickrank.onboarding.guesses.config import guess_config
from clickrank.pipeline.cache import Cache, prune_cache
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.preflight import check_config
from clickrank.ranking.audit import InputWarning
from clickrank.ranking.ranker import Ranker
from clickrank.ranking.reader import as_table
from clickrank.reporting.html import render_report
from clickrank.reporting.words import verdict
from clickrank.util import progress
from clickrank.util.errors import ClickrankError
from clickrank.util.files import open_workdir, replacing, write_text

Source = Any
"""A table of pandas, Polars or Arrow, or a path."""


@dataclass(frozen=True)
class Training:
    """What `train` gives. In a notebook it shows as its report."""

    verdict: str
    metrics: dict[str, Any] = field(repr=False)
    """As `clickrank train --json` prints them."""
    ranker: Ranker = field(repr=False)
    config: dict[str, Any] = field(repr=False)
    """The sections that were given or guessed."""
    report: str = field(repr=False)
    """In HTML."""
    _tables: dict[str, Path] = field(repr=False)
    """The files of those keys of `[data]` that were given as tables."""

    def write_config(self, path: str | os.PathLike[str]) -> Path:
        """For `clickrank train` and `schedule`. Each table becomes a Parquet file beside it."""
        path = Path(path).expanduser().absolute()
        data = dict(self.config["data"])
        for key, stored in self._tables.items():
            if not stored.exists():
                raise ClickrankError(f"The cache no longer has the {key}. Train again.")
            data[key] = f"{path.stem}-{key}.parquet"
            with replacing(path.with_name(data[key])) as draft:
                shutil.copy(stored, draft)
        write_text(path, tomlkit.dumps(self.config | {"data": data}))
        return path

    def _repr_html_(self) -> str:
        """In a frame, so that the report's styles leave the notebook's alone."""
        style = "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'


def train(
    interactions: Source,
    items: Source = None,
    users: Source = None,
    *,
    workdir: str | os.PathLike[str] | None = None,
    **sections: Any,
) -> Training:
    """Train and measure a model, as `clickrank train` does. It becomes no version, and is not live.

    Parameters
    ----------
    interactions, items, users : DataFrame, Table or path
        The log, the catalog and the table of users.
    workdir : str or Path, optional
        Whose cache to use; by default `$CLICKRANK_WORKDIR` or `.clickrank`.
    **sections
        Those of the config, such as `columns={"item": "sku"}`. What is left out is guessed, as by
        `clickrank init`, and an unsure guess gives an `InputWarning`. `None` drops a guess.
    """
    sources = {"interactions": interactions, "items": items, "users": users}
    folder = open_workdir(os.fspath(workdir) if workdir else None)
    with progress.shown("train"), Cache.open(folder) as stored:
        tables = {
            key: _stored(stored, key, source)
            for key, source in sources.items()
            if not isinstance(source, str | os.PathLike | None)
        }
        given = {key: source for key, source in sources.items() if source is not None}
        paths = {key: _location(path) for key, path in (given | tables).items()}
        raw = _completed(sections, paths)
        config = validated(raw, Path.cwd(), "clickrank.train")
        check_config(config)
        with Cache.open(folder, config.cluster) as cache:
            pipeline = Pipeline(config, cache)
            run = pipeline.run()
            ranker = Ranker(Bundle.load(pipeline.publish().path, run.fit.bundle().encoder_modules))
            report = render_report(run)
            prune_cache(cache.folder, config.keep.cache_days)
    for warning in run.warnings:
        warnings.warn(str(warning), InputWarning, stacklevel=2)
    metrics = run.evaluated.metrics.as_json()
    return Training(verdict(run.evaluated)[1], metrics, ranker, raw, report, tables)


def _location(path: str | os.PathLike[str]) -> str:
    return str(path) if "://" in str(path) else str(Path(path).expanduser().absolute())


def _stored(cache: Cache, key: str, source: Source) -> Path:
    """Under its content's digest, so that the same table finds its stages cached."""
    written = pa.BufferOutputStream()
    # Without Arrow's own schema, the types that only Polars uses are read back as plain ones.
    pq.write_table(_as_arrow(key, source), written, store_schema=False)
    content = written.getvalue()

    def write(out: Path) -> Artifact:
        (out / f"{key}.parquet").write_bytes(content)
        return Artifact(out)

    artifact = cache.artifact_for(key, _stored, hashlib.sha256(content).hexdigest())
    with artifact.lock():
        if not artifact.is_intact():
            artifact.write(write)
    return artifact.path / f"{key}.parquet"


def _as_arrow(key: str, source: Source) -> pa.Table:
    if isinstance(source, pd.DataFrame):
        named = [name for name in source.index.names if name and name not in source.columns]
        return as_table(source.reset_index(named) if named else source, f"The {key}")
    if not hasattr(source, "__arrow_c_stream__"):
        raise ClickrankError(
            f"The {key} must be a table of pandas, Polars or Arrow, or a path, not "
            f"{type(source).__name__}."
        )
    return pa.table(source)


def _completed(sections: dict[str, Any], paths: dict[str, str]) -> dict[str, Any]:
    """The given sections, over the guesses of `init`."""
    data, columns = (sections.get(name) or {} for name in ("data", "columns"))
    if not (isinstance(data, dict) and isinstance(columns, dict)):
        raise ClickrankError('data and columns must be dicts, such as columns={"item": "sku"}.')
    # An earlier run's config may be given again, with other tables.
    sections = sections | {"data": {key: data[key] for key in data if key not in paths}}
    catalogs = {key: path for key, path in paths.items() if key != "interactions"}
    dialect = Dialect.model_construct(
        **{k: v for k, v in data.items() if k in Dialect.model_fields}
    )
    given = {role: name for role, name in columns.items() if name}
    recommends = sections.get("recommend") is not None
    draft = guess_config([paths["interactions"]], catalogs, None, dialect, (), given, recommends)
    for doubt in draft.doubts:
        warnings.warn(doubt.sentence, InputWarning, stacklevel=3)
    raw = tomlkit.parse(draft.text("model")).unwrap()
    for name, section in sections.items():
        if isinstance(section, dict):
            section = {k: v for k, v in (raw.get(name, {}) | section).items() if v is not None}
        raw[name] = section
    if "ignore" in given:  # with the leaks that were found
        raw["columns"]["ignore"] = draft.columns["ignore"]
    return {name: section for name, section in raw.items() if section is not None}
