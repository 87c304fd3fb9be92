"""Write a model or its synonyms for Solr or OpenSearch, or the features as LETOR files."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from flows.cli.options import Workdir, location, path_option

if TYPE_CHECKING:
    from clickrank.export import EngineModel

_Config = Option("--config", parser=location, metavar="FILE", help="TOML config, for LETOR files")


def run(
    config_file: Annotated[str | None, _Config] = None,
    workdir: Workdir = None,
    output: Path | None = Option(None, metavar="DIR", help="folder to fill"),
    model: str | None = Option(None, help="a model's name, name@v3, or a bundle's folder"),
    to: str | None = Option(None, metavar="solr|opensearch", help="the engine for the model"),
    check: str | None = Option(None, metavar="URL", help="compare the scores of this index"),
    input: str | None = path_option("candidates for --check (default: some of the catalog)"),
    synonyms: Path | None = Option(None, metavar="FILE", help="write the model's query pairs"),
) -> None:
    if synonyms:
        if not model or config_file or output or check or input:
            raise BadParameter("--synonyms goes with --model alone.")
        _export_synonyms(model, workdir, synonyms)
    elif config_file and output and not (model or to or check or input):
        _export_letor(config_file, workdir, output)
    elif model and to and (output or check) and (check or not input) and not config_file:
        from clickrank.export import EngineModel

        exported = EngineModel.load(model, to, workdir=workdir)
        if output:
            _export_model(exported, output)
        if check:
            _check(exported, check, input)
    else:
        raise BadParameter(
            "give --config and --output for LETOR files, or --model and --to with --output or "
            "--check. --input goes with --check."
        )


def _export_synonyms(model: str, workdir: str | None, path: Path) -> None:
    from clickrank.export.synonyms import write_synonyms
    from clickrank.model.bundle import Bundle
    from clickrank.model.registry import find_bundle

    count = write_synonyms(Bundle.load(find_bundle(model, workdir)), path)
    print(path)
    print(f"Queries with synonyms: {count:,}. Read them before you use them.", file=sys.stderr)


def _export_model(model: "EngineModel", output: Path) -> None:
    from clickrank.export.files import catalog_items, write_export

    items = catalog_items(model)
    paths = write_export(model, output, items)
    print(*paths, sep="\n")
    fields = "1 field" if len(model.fields) == 1 else f"{len(model.fields)} fields"
    print(
        f"The engine's name for this model is {model.name}. It has {fields}, "
        f"written for {len(items):,} items, and adds {model.forest.shift} to every score. "
        f"A request needs: {', '.join(model.request_columns) or 'nothing'}.",
        file=sys.stderr,
    )
    sizes = {path.name: path.stat().st_size for path in paths}
    for warning in model.engine.size_warnings(model.name, sizes):
        print(warning, file=sys.stderr)
    if items.empty:
        print("The model has no catalog: index what EngineModel.documents gives.", file=sys.stderr)


def _check(model: "EngineModel", url: str, input: str | None) -> None:
    from clickrank.export.files import check, sample_candidates
    from clickrank.util.names import listing

    agreement = check(model, url, sample_candidates(model, input))
    print(f"{agreement.compared:,} scores agree, within {agreement.largest_difference:.1g}.")
    if agreement.absent:
        absent = listing(map(repr, agreement.absent))
        print(f"Not compared: {len(agreement.absent):,} items that the index lacks: {absent}.")
    if not input and model.request_columns:
        print("Only a request without values was tried. Give real candidates with --input.")


def _export_letor(config_file: str, workdir: str | None, output: Path) -> None:
    from clickrank.pipeline.preflight import checked_config

    config = checked_config(config_file, trains_here=False)

    from clickrank.export.letor import export_letor
    from clickrank.pipeline.cache import Cache
    from clickrank.pipeline.order import Pipeline
    from clickrank.util.files import open_workdir

    with Cache.open(open_workdir(workdir)) as cache:
        pipeline = Pipeline(config, cache)
        data = pipeline.label().dataset(pipeline.split())
        print(*export_letor(data, pipeline.target_encode(), output), sep="\n")
