"""Check a config and its data, without Prefect and without training."""

from flows.cli.options import Config, Workdir


def run(config_file: Config, workdir: Workdir = None) -> None:
    from clickrank.pipeline.preflight import checked_config

    config = checked_config(config_file)

    from clickrank.onboarding.diagnosis import likely_problems
    from clickrank.pipeline.cache import Cache
    from clickrank.pipeline.order import Pipeline
    from clickrank.reporting.text import activity_rows, data_rows, labelled_lines, plan_rows
    from clickrank.util.workdir import open_workdir

    with Cache.open(open_workdir(workdir)) as cache:
        pipeline = Pipeline(config, cache)
        labelled, split = pipeline.label(), pipeline.split()
        print(
            config.name,
            labelled_lines([*data_rows(labelled, split), *activity_rows(pipeline.activity())]),
            sep="\n",
            flush=True,
        )
        print("\nFeature plan", labelled_lines(plan_rows(pipeline.encode())), sep="\n")
        found = [
            ("-", text) for text in likely_problems(config, labelled, split, pipeline.encode())
        ]
        print(f"\nLikely problems\n{labelled_lines(found)}" if found else "\nNo problems found.")
