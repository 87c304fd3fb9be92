"""Each input file to typed Parquet. One stage for all, since a task costs more than a check."""

from pathlib import Path

from clickrank.ingest.files import InputFile, ingest_file
from clickrank.ingest.readers import READERS
from clickrank.io.artifact import Artifact
from clickrank.io.content import DIGESTS, content_digest
from clickrank.io.remote import locate
from clickrank.results.rows import Ingested
from clickrank.traffic.erasures import ErasedUser
from clickrank.util.errors import ClickrankError
from clickrank.util.workers import Workers


def content_digests(files: list[InputFile], cache: Path) -> dict[str, str]:
    sources = (file.source for file in files)
    return {s.origin: content_digest(s.url, cache / DIGESTS, s.length) for s in sources}


def ingest(
    out: Path,
    workers: Workers,
    jobs: list[tuple[InputFile, Artifact]],
    digests: dict[str, str],
    erased: list[ErasedUser],
) -> Ingested:
    # The chunks of a lone log run in parallel instead.
    one_log = sum(file.subject == "events" for file, _ in jobs) == 1
    work = [(file, artifact, digests[file.source.origin]) for file, artifact in jobs]
    list(map(_ingest, work) if one_log else workers.map(_ingest, work))
    return Ingested(out, [artifact.path.name for _, artifact in jobs], digests, erased)


def _ingest(job: tuple[InputFile, Artifact, str]) -> None:
    file, artifact, digest = job
    url = file.source.url

    def read(out: Path) -> Artifact:
        ingested = ingest_file(out, file, READERS[file.format].chunks)
        filesystem, path = locate(url)
        filesystem.invalidate_cache(path)
        if content_digest(url, artifact.path.parent / DIGESTS, file.source.length) != digest:
            raise ClickrankError(
                f"{url} changed while it was being read. Run again once it is complete, "
                "or leave out the file that is still being written."
            )
        return ingested

    with artifact.lock():
        if not artifact.is_intact():
            artifact.write(read)
