"""Check a config and its data, without Prefect and without training."""

from flows.cli.options import Config, Workdir


def run(config_file: Config, workdir: Workdir = None) -> None:
    from clickrank.config import load_config

    config = load_config(config_file)

    from clickrank.onboarding.diagnosis import likely_problems
    from clickrank.pipeline import order as stages
    from clickrank.pipeline.cache import Cache
    from clickrank.pipeline.stages.encode import planned_steps
    from clickrank.reporting.text import data_rows, labelled_lines, plan_rows
    from clickrank.util.workdir import open_workdir

    with Cache.open(open_workdir(workdir)) as cache:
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
