"""Score a file of candidates. Run it with `python -m flows.score`."""

if __name__ == "__main__":  # before the slow imports, so that a usage error shows at once
    from flows.cli.main import run_command

    raise SystemExit(run_command("score"))


from prefect import flow

from clickrank import Ranker
from clickrank.serving.files import score_file
from tasks.progress import run_name, say


@flow(name="clickrank-score", flow_run_name=run_name)
def score(
    model: str, input: str, output: str, workdir: str | None = None, trust: list[str] | None = None
) -> int:
    """Write the input's rows again, in their order, with a score and a rank within the query.

    Args:
        model: A model's name, name@v3, or the folder of a bundle.
        input: Full path or URL of the candidates, as CSV, Parquet or JSON Lines.
        output: Full path or URL to write. Its ending chooses the format.
        workdir: Folder that holds the named model.
        trust: Encoders of your own, as module:Class, that the model may import.
    """
    ranker = Ranker.load(model, workdir=workdir, trusted=trust or ())
    rows, warnings = score_file(ranker, input, output)
    for warning in warnings:
        say(warning)
    say(f"Scored {rows:,} rows into {output}")
    return rows
