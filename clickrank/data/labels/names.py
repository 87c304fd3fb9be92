"""Warnings about names in the config that have no effect."""

from collections.abc import Collection, Iterator

from clickrank.config import Labels
from clickrank.data.labels.inputs import Inputs
from clickrank.util.names import canonical, suggestion


def idle_names(inputs: Inputs, labels: Labels, events: Collection[str]) -> Iterator[str]:
    """`events` are those that occur in the log."""
    columns = inputs.columns
    present = sorted({*inputs.schema.kinds, *(n for f in inputs.ingested for n in f.columns)})
    present += [name for names in inputs.renamed.values() for name in names.values()]
    optional = {"ignore": columns.ignore, "allow": columns.allow}
    for key in ("changed", "item_key", "user_key"):
        optional[key] = list(filter(None, [getattr(columns, key)]))
    for key, names in optional.items():
        for name in names:
            if name not in present:
                yield (
                    f"columns.{key} names {name!r}, but there is no such column, so it has no "
                    f"effect. {suggestion(name, present)}"
                )
    for name in columns.allow:
        if name in (*columns.never_features, *columns.ignore) and name in present:
            yield (
                f"columns.allow has no effect on {name!r}: as columns."
                f"{columns.named.get(name, 'ignore')}, it is never a feature."
            )
    if inputs.has_traffic and columns.position and columns.engine_rank == columns.position:
        yield (
            "columns.engine_rank names the position, so the engine's ranks in the service's log "
            "are not read, and the model learns from its own order instead. Give the older "
            "files a copy of that column, and name the copy as columns.engine_rank."
        )
    for name in labels.skip:
        if canonical(name) not in map(canonical, events):
            nearest = suggestion(name, sorted(events)) if events else "It needs columns.event."
            yield f"labels.skip names {name!r}, but the log has no such event. {nearest}"
