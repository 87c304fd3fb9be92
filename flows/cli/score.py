"""Score a file of candidates with a model."""

from flows.cli.options import Model, Trust, Workdir, path_option


def run(
    model: Model,
    workdir: Workdir = None,
    trust: Trust = None,
    input: str = path_option("candidates", ...),
    output: str = path_option("the same rows, with score and rank", ...),
    activity: str | None = path_option("events before the searches, for a model with [activity]"),
) -> None:
    from clickrank.io.output import check_output
    from clickrank.io.sources import find_sources
    from clickrank.model.manifest import checked_manifest
    from clickrank.model.registry import find_bundle
    from flows.server import prefect_server

    bundle = find_bundle(model, workdir)
    checked_manifest(bundle)
    find_sources([input], "--input")
    find_sources([activity] if activity else [], "--activity")
    check_output(output)
    with prefect_server() as server:
        from flows.score import score

        server.run(
            score,
            model=str(bundle),
            input=input,
            output=output,
            trust=trust or [],
            activity=activity,
        )
