"""Check a config and its data, without Prefect and without training."""

from typer import Option

from flows.cli.options import Config, Workdir


def run(
    config_file: Config,
    workdir: Workdir = None,
    plan: bool = Option(False, "--plan", help="list each feature's encoder"),
) -> None:
    from clickrank.pipeline.preflight import checked_config

    config = checked_config(config_file)

    from clickrank.onboarding.diagnosis import likely_problems
    from clickrank.pipeline.cache import Cache
    from clickrank.pipeline.order import Pipeline
    from clickrank.reporting.text import activity_rows, data_rows, labelled_lines, plan_rows
    from clickrank.util.files import open_workdir

    with Cache.open(open_workdir(workdir)) as cache:
        pipeline = Pipeline(config, cache)
        labelled, split = pipeline.label(), pipeline.split()
        rows = [*data_rows(labelled, split), *activity_rows(pipeline.activity())]
        print(config.name, labelled_lines(rows), sep="\n", flush=True)
        encoded = pipeline.encode()
        if plan:
            print("\nFeature plan", labelled_lines(plan_rows(encoded)), sep="\n")
        if problems := [("-", text) for text in likely_problems(config, labelled, split, encoded)]:
            print("\nLikely problems", labelled_lines(problems), sep="\n")
        else:
            print("\nNo problems found.")
