"""Rank over HTTP, take in events, and log both for training."""

import math
import re
from typing import Annotated

from typer import Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import Trust, Workdir, path_option

_MODEL = "a model's name, name@v3, or a bundle's folder; repeat it to serve several"
_LOG = "log every answer and event to this folder or bucket, to train on"
_SPOOL = "how much of the log may wait on this machine for its bucket"
_STORE = "redis://HOST:6379/0, for several replicas (default: a file in the workdir)"
_EVENTS = "read events and item changes from kafka://HOST:9092/TOPIC; may be repeated"
_ORIGIN = "take impressions and clicks from pages of https://SITE; may be repeated"
_DEADLINE = "answer in the engine's order after this many milliseconds"


def run(
    model: Annotated[list[str], Option(help=_MODEL)],
    workdir: Workdir = None,
    trust: Trust = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = Option(1, min=1, help="processes"),
    log: str | None = path_option(_LOG, metavar="DIR | URL"),
    log_days: float | None = Option(None, metavar="N", help="delete log files older than this"),
    spool: float = Option(1_024, min=0, metavar="MB", help=_SPOOL),
    store: str | None = Option(None, metavar="URL", envvar="CLICKRANK_STORE", help=_STORE),
    events: Annotated[list[str] | None, Option(metavar="URL", help=_EVENTS)] = None,
    allow_origin: Annotated[list[str] | None, Option(metavar="SITE", help=_ORIGIN)] = None,
    explore: float = Option(0.0, min=0, max=1, metavar="SHARE", help="of answers to vary"),
    max_items: int = Option(1_000, help="per request"),
    deadline: float = Option(250.0, min=0, metavar="MS", help=_DEADLINE),
    keep_alive: int = Option(75, min=1, metavar="SECONDS", help="close idle connections then"),
    strict: bool = Option(False, "--strict", help="refuse unreadable values and unknown fields"),
    no_token: bool = Option(False, "--no-token", help="need no $CLICKRANK_TOKEN off loopback"),
) -> None:
    try:
        from clickrank.service.http.server import serve
    except ImportError as error:
        raise ClickrankError(f"{error}. Install clickrank with its `api` extra.") from None
    from clickrank.service.settings import Settings

    if log and log.startswith("file://"):
        raise ClickrankError("Give --log a folder by its path, without file://.")
    if explore and not log:
        raise ClickrankError(
            "--explore needs --log: the swaps are made for training to learn from."
        )
    if log_days is not None and not log:
        raise ClickrankError("--log-days needs --log: it says how long the log's files are kept.")
    if log_days is not None and not 0 < log_days < math.inf:
        raise ClickrankError("--log-days must be above 0. Leave it out to keep every file.")
    if not math.isfinite(deadline):
        raise ClickrankError("--deadline must be a number of milliseconds, or 0 for none.")
    origins = [origin.rstrip("/").lower() for origin in allow_origin or ()]
    for origin in origins:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+", origin):
            raise ClickrankError(f"--allow-origin {origin!r} is not like https://shop.example.")
    if events:
        try:
            from clickrank.service.intake.kafka import Topic
        except ImportError as error:
            raise ClickrankError(f"{error}. Install clickrank with its `kafka` extra.") from None
        for url in events:
            Topic.of(url, "")
    serve(
        Settings(
            model=model[0],
            others=model[1:],
            workdir=workdir,
            trusted=trust or [],
            host=host,
            port=port,
            workers=workers,
            log=log,
            store=store,
            explore=explore,
            max_items=max_items,
            strict=strict,
            no_token=no_token,
            keep_alive_seconds=keep_alive,
            deadline_ms=deadline,
            log_days=log_days,
            spool_mb=spool,
            topics=events or [],
            origins=origins,
        )
    )
