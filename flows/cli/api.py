"""Rank over HTTP, take in events, and log both for training."""

from typer import Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import Model, Trust, Workdir, path_option

_STORE = "redis://HOST:6379/0, for several replicas (default: a file in the workdir)"


def run(
    model: Model,
    workdir: Workdir = None,
    trust: Trust = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = Option(1, min=1, help="processes"),
    log: str | None = path_option("log every answer and event here, to train on", metavar="DIR"),
    store: str | None = Option(None, metavar="URL", envvar="CLICKRANK_STORE", help=_STORE),
    explore: float = Option(0.0, min=0, max=1, metavar="SHARE", help="of answers, swap neighbours"),
    max_items: int = Option(1_000, help="per request"),
    strict: bool = Option(False, "--strict", help="refuse unreadable values and unknown fields"),
    no_token: bool = Option(False, "--no-token", help="need no $CLICKRANK_TOKEN off loopback"),
) -> None:
    try:
        from clickrank.service.server import serve
    except ImportError as error:
        raise ClickrankError(f"{error}. Install clickrank with its `api` extra.") from None
    from clickrank.service.settings import Settings

    if log and "://" in log:
        raise ClickrankError("--log must be a folder of this machine.")
    if explore and not log:
        raise ClickrankError(
            "--explore needs --log: the swaps are made for training to learn from."
        )
    serve(
        Settings(
            model=model,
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
        )
    )
