"""Rank over HTTP, with whichever version of a model is current."""

import argparse
from functools import partial

from clickrank.errors import ClickrankError
from flows.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument(
        "--max-items", type=int, default=1_000, help="per request (default: %(default)s)"
    )


def run(arguments: argparse.Namespace) -> None:
    try:
        import uvicorn

        from clickrank.api.app import create_app
    except ImportError as error:
        raise ClickrankError(f"{error}. Install clickrank with its `api` extra.") from None
    from clickrank.api.live import LiveModel
    from clickrank.registry import find_bundle

    model = LiveModel(partial(find_bundle, arguments.model, arguments.workdir), arguments.trust)
    app = create_app(model, arguments.max_items)
    uvicorn.run(app, host=arguments.host, port=arguments.port, access_log=False)
