"""Options that several commands have."""

import argparse
from pathlib import Path


def location(text: str) -> str:
    """Absolute, because a flow may run in another folder."""
    return text if "://" in text else str(Path(text).expanduser().absolute())


def positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def add_config(parser: argparse.ArgumentParser, required: bool = False) -> None:
    default = "" if required else " (default: a simulated shop)"
    parser.add_argument(
        "--config", type=location, required=required, metavar="FILE", help=f"TOML config{default}"
    )


def add_workdir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        type=location,
        metavar="DIR",
        help="folder for the cache and the models (default: $CLICKRANK_WORKDIR, or .clickrank)",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", required=True, help="a model's name, name@v3, or a bundle's folder"
    )
    add_workdir(parser)
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE:CLASS",
        help="an encoder of your own that the model may import",
    )
