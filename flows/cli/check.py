"""Check a config and its data, without Prefect and without training."""

import argparse

from flows.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, required=True)
    options.add_workdir(parser)


def run(arguments: argparse.Namespace) -> None:
    from clickrank.config import load_config

    config = load_config(arguments.config)

    from clickrank.onboarding.diagnosis import likely_problems
    from clickrank.pipeline import order as stages
    from clickrank.pipeline.cache import Cache
    from clickrank.pipeline.stages.encode import planned_steps
    from clickrank.reporting.text import data_rows, labelled_lines, plan_rows
    from clickrank.util.workdir import open_workdir

    with Cache.open(open_workdir(arguments.workdir)) as cache:
        labelled = stages.label(cache, config, stages.ingest(cache, config))
        split = stages.split(cache, config, labelled)
        print(config.name, labelled_lines(data_rows(labelled, split)), sep="\n", flush=True)
        encoded = stages.encode(cache, config, labelled, split, refit=False)
        plan = plan_rows(planned_steps(encoded), encoded.summary["unused"])
        print("\nFeature plan", labelled_lines(plan), sep="\n")
        problems = [("-", text) for text in likely_problems(config, labelled, split, encoded)]
        print(
            f"\nLikely problems\n{labelled_lines(problems)}" if problems else "\nNo problems found."
        )
