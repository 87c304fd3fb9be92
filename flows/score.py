"""Score a file of candidates. Run it with `python -m flows.score`."""

if __name__ == "__main__":  # before the slow imports, so that a usage error shows at once
    from flows.cli.main import run_command

    raise SystemExit(run_command("score"))


from contextlib import nullcontext
from pathlib import Path

from prefect import flow
from prefect.runtime import deployment

from clickrank import Ranker
from clickrank.model.manifest import MANIFEST
from clickrank.ranking.files import score_file
from clickrank.util.files import open_workdir
from tasks.runs import alive, full_location, given_or_deployed, progress_in_ui, run_name, say


@flow(name="clickrank-score", flow_run_name=run_name)
def score(
    model: str,
    input: str,
    output: str,
    workdir: str | None = None,
    trust: list[str] | None = None,
    activity: str | None = None,
) -> int:
    """Write the input's rows again, in their order, with a score and a rank within the query.

    Args:
        model: A model's name, name@v3, or the folder of a bundle.
        input: Path or URL of the candidates, as CSV, Parquet or JSON Lines.
        output: Path or URL to write. Its ending chooses the format.
        workdir: Folder that holds the named model.
        trust: Encoders of your own, as module:Class, that the model may import.
        activity: Path or URL of events in the log's shape, for a model with [activity].
    """
    input, output = full_location(input), full_location(output)
    if Path(model).name != model or Path(full_location(model), MANIFEST).exists():
        model = full_location(model)
    workdir = given_or_deployed("workdir", workdir)
    # Elsewhere the workdir may be read-only, or absent.
    with alive(open_workdir(workdir)) if deployment.id else nullcontext(), progress_in_ui("score"):
        ranker = Ranker.load_for_batches(model, workdir=workdir, trusted=trust or (), live=True)
        rows, warnings = score_file(
            ranker, input, output, activity=[full_location(activity)] if activity else []
        )
    for warning in warnings:
        say(warning)
    say(f"Scored {rows:,} rows of {input} into {output}")
    return rows
