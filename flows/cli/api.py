"""Rank over HTTP, with whichever version of a model is current."""

from functools import partial

from typer import Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import Model, Trust, Workdir


def run(
    model: Model,
    workdir: Workdir = None,
    trust: Trust = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_items: int = Option(1_000, help="per request"),
    strict: bool = Option(False, "--strict", help="refuse unreadable values and unknown fields"),
) -> None:
    try:
        import uvicorn

        from clickrank.serving.api.app import create_app
    except ImportError as error:
        raise ClickrankError(f"{error}. Install clickrank with its `api` extra.") from None
    from clickrank.model.registry import find_bundle
    from clickrank.serving.api.live import LiveModel

    live = LiveModel(partial(find_bundle, model, workdir), trust or [])
    app = create_app(live, max_items, strict)
    uvicorn.run(app, host=host, port=port, access_log=False)
