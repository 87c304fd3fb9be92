"""Candidates in the shape of a log that has one row per search, with parallel lists."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.io.context import ReadContext
from clickrank.io.fields import LINE
from clickrank.io.shapes import one_row_per_item
from clickrank.io.sources import Source
from clickrank.model.bundle import Bundle
from clickrank.util.errors import ClickrankError
from clickrank.util.names import match_names
from encoders.columns.arrays import decoded, is_list, is_text, to_arrow


def holds_lists(frame: pd.DataFrame | pa.Table, bundle: Bundle) -> bool:
    """Whether the model's log had lists of items, and these candidates have too."""
    item, separators = bundle.columns.item, bundle.columns.parallel
    if item not in separators or item not in (spelling := _spelling(frame, bundle)):
        return False
    ids = decoded(to_arrow(frame[spelling[item]]))
    if not is_text(ids.type):
        return is_list(ids.type)
    ids = pc.utf8_trim_whitespace(ids)
    several = pc.or_(pc.match_substring(ids, separators[item]), pc.starts_with(ids, "["))
    return bool(several.true_count)


class Unfolding:
    """Turns one input's searches into one row per item, a table at a time."""

    def __init__(self, bundle: Bundle, origin: str):
        self._bundle, self._origin, self._searches, self._empty = bundle, origin, 0, 0

    def table(self, searches: pa.Table) -> pa.Table:
        return self._unfold(searches).drop_columns(LINE)

    def frame(self, searches: pd.DataFrame) -> pd.DataFrame:
        """Each item has its search's index. Other columns keep their dtypes."""
        roles, spelling = self._bundle.columns, _spelling(searches, self._bundle)
        lists = [spelling[n] for n in (*roles.parallel, *roles.chosen) if n in spelling]
        others = [spelling[n] for n in roles.search if n in spelling]
        rows = self._unfold(pa.table({n: to_arrow(searches[n]) for n in (*lists, *others)}))
        items = searches.iloc[rows[LINE].to_numpy() - 1]
        changed = rows.drop_columns([LINE, *others]).to_pandas()
        return items.assign(**{name: values.array for name, values in changed.items()})

    @property
    def warnings(self) -> list[str]:
        text = f"{self._empty:,} of {self._searches:,} rows list no items, and are left out."
        return [text] if self._empty else []

    def _unfold(self, searches: pa.Table) -> pa.Table:
        roles, spelling = self._bundle.columns, _spelling(searches, self._bundle)
        numbers = pa.array(np.arange(len(searches)) + self._searches + 1)
        table = searches.rename_columns(list(spelling))
        search = roles.search[0] if len(roles.search) == 1 else None
        if search and search not in spelling and search in roles.never_features:
            table = table.append_column(search, numbers)  # equal rows are still two searches
        given = {
            "parallel": {n: mark for n, mark in roles.parallel.items() if n in spelling},
            "chosen": {n: grade for n, grade in roles.chosen.items() if n in spelling},
        }
        context = ReadContext(Source(url=self._origin), self._bundle.schema.dialect, len(table))
        shape = roles.model_copy(update=given | {"search": [], "position": None})
        rows = one_row_per_item(table.append_column(LINE, numbers), shape, context)
        for rejection in context.rejections:
            raise ClickrankError(
                f"{self._origin}, row {rejection.line}: {rejection.reason}. Mend or remove it."
            )
        self._searches += len(table)
        self._empty += len(table) - len(rows[LINE].unique())
        return rows.rename_columns([spelling.get(name, name) for name in rows.column_names])


def _spelling(frame: pd.DataFrame | pa.Table, bundle: Bundle) -> dict[str, str]:
    """Each column under the log's name, and the name that it has here."""
    given = frame.column_names if isinstance(frame, pa.Table) else frame.columns.tolist()
    return dict(zip(match_names(list(map(str, given)), bundle.schema.kinds), given, strict=True))
