"""Say why a past search was ranked as it was."""

from typing import Annotated

from typer import Argument, Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import Json, Trust, Workdir, path_option


def run(
    search_id: Annotated[str, Argument(metavar="SEARCH_ID")],
    model: Annotated[str, Option(metavar="NAME", help="the name in the model's config")],
    item: str | None = Option(None, metavar="ID", help="only this one"),
    log: str | None = path_option("the service's log (default: where it wrote)", metavar="DIR"),
    workdir: Workdir = None,
    trust: Trust = None,
    as_json: Json = False,
) -> None:
    from clickrank.experiments.design import log_folders
    from clickrank.model.registry import Registry
    from clickrank.util.files import workdir_path

    try:
        from clickrank.service.past import as_text, replayed
    except ImportError as error:
        raise ClickrankError(f"{error}. Install clickrank with its `api` extra.") from None

    registry = Registry.named(workdir_path(workdir), model)
    if not (folders := log_folders(registry, log)):
        raise ClickrankError(f"There is no log of {model}. Name the service's with --log DIR.")
    past = replayed(registry, folders, search_id, trust or [])
    if item and not any(str(own.id) == item for own in past.items):
        hiding = [rule for rule, ids in past.hidden.items() if item in map(str, ids)]
        past.notes.append(
            f"The rule {hiding[0]!r} hid {item}." if hiding else f"No returned page had {item}."
        )
    past.items = [own for own in past.items if item in (None, str(own.id))]
    print(past.model_dump_json() if as_json else as_text(past))
