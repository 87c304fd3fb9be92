"""Each input file to typed Parquet. One stage for all, since a task costs more than a check."""

from functools import partial
from pathlib import Path

from clickrank.io.artifact import Artifact
from clickrank.io.ingest import InputFile, ingest_file
from clickrank.results.rows import Ingested
from clickrank.util.workers import Workers


def ingest(
    out: Path, workers: Workers, jobs: list[tuple[InputFile, Artifact]], digests: dict[str, str]
) -> Ingested:
    one_log = (
        sum(file.subject == "events" for file, _ in jobs) == 1
    )  # then its chunks run in parallel
    list(map(_ingest, jobs) if one_log else workers.map(_ingest, jobs))
    return Ingested(out, [artifact.path.name for _, artifact in jobs], digests)


def _ingest(job: tuple[InputFile, Artifact]) -> None:
    file, artifact = job
    with artifact.lock():
        if not artifact.is_intact():
            artifact.write(partial(ingest_file, file=file))
