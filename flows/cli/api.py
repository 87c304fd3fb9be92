"""Rank over HTTP, with whichever version of a model is current."""

import argparse
from functools import partial

from clickrank.util.errors import ClickrankError
from flows.cli import options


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

        from clickrank.serving.api.app import create_app
    except ImportError as error:
        raise ClickrankError(f"{error}. Install clickrank with its `api` extra.") from None
    from clickrank.model.registry import find_bundle
    from clickrank.serving.api.live import LiveModel

    model = LiveModel(partial(find_bundle, arguments.model, arguments.workdir), arguments.trust)
    app = create_app(model, arguments.max_items)
    uvicorn.run(app, host=arguments.host, port=arguments.port, access_log=False)
