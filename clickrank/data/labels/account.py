"""The account of a whole log's records, for the stages that read it."""

from collections import Counter
from pathlib import Path
from typing import Any, cast

from clickrank.catalog.catalog import Catalog, catalog_path
from clickrank.config import Limits
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.events import require_short_lists
from clickrank.data.labels.inputs import SUBJECTS, Inputs
from clickrank.io.context import Subject
from encoders.columns.arrays import to_arrow


def saved_catalogs(
    out: Path,
    inputs: Inputs,
    user: str | None,
    items: Catalog | None,
    limits: Limits,
    audit: RowAudit,
) -> dict[str, Catalog]:
    """The files have the ignored columns too, and the result does not."""
    given = {"items": items, "users": inputs.catalog("users", user, audit)}
    catalogs = {}
    for subject, whole in given.items():
        if whole:
            read = {*inputs.names(cast(Subject, subject)), *inputs.names("changes")}
            catalogs[subject] = catalog = whole.only(read)
            attributes = {name: to_arrow(catalog.table[name]) for name in catalog.attributes}
            require_short_lists(attributes, limits, f"data.{subject}")
            whole.save(catalog_path(out, subject))
    return catalogs


class Account(RowAudit):
    """Each record is used, rejected or filtered."""

    def __init__(self, inputs: Inputs):
        super().__init__()
        self.add(RowAudit.of(inputs.ingested))
        self.lines = len(self.rejections) + sum(map(inputs.count, SUBJECTS))
        self.records = self.lines + self.filtered.total()
        self.left_out = {n: why for file in inputs.ingested for n, why in file.left_out.items()}
        self._inputs = inputs

    def saved_catalogs(self, out: Path, user: str | None, limits: Limits) -> dict[str, Catalog]:
        items, self._catalog_time = self._inputs.item_catalog(self)
        return saved_catalogs(out, self._inputs, user, items, limits, self)

    def summary(self, catalogs: dict[str, Catalog]) -> dict[str, Any]:
        """The fields of a stage's result that describe its input."""
        return {
            "files": self._inputs.files,
            "schema": self._inputs.schema,
            "catalogs": {subject: catalog.attributes for subject, catalog in catalogs.items()},
            "catalog_time": self._catalog_time,
            "lines": self.lines,
            "records": self.records,
            "events": self._inputs.count("events") + self._inputs.count("reported"),
            "used": self.records - len(self.rejections) - self.filtered.total(),
            "rejected": Counter(rejection.reason for rejection in self.rejections),
            "set_aside": self.set_aside,
            "filtered": +self.filtered,
            "left_out_files": self.left_out,
        }
