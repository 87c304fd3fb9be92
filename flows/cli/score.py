"""Score a file of candidates with a model."""

import argparse

from flows.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    for name, help in (("input", "candidates"), ("output", "the same rows, with score and rank")):
        parser.add_argument(
            f"--{name}", required=True, type=options.location, metavar="FILE", help=help
        )


def run(arguments: argparse.Namespace) -> None:
    from clickrank.io.sources import find_sources
    from clickrank.io.writing import check_output
    from clickrank.model.manifest import checked_manifest
    from clickrank.model.registry import find_bundle
    from flows.server import prefect_server

    model = find_bundle(arguments.model, arguments.workdir)
    checked_manifest(model)
    find_sources([arguments.input], "--input")
    check_output(arguments.output)
    with prefect_server() as server:
        from flows.score import score

        server.run(
            score,
            model=str(model),
            input=arguments.input,
            output=arguments.output,
            trust=arguments.trust,
        )
