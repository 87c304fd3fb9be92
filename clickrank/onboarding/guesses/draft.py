"""A draft config, and its rendering as commented TOML."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

import tomlkit

from clickrank.config.formats import TABLE, LogFormat
from clickrank.io.values.conversion import Kind
from clickrank.onboarding.guesses.sample import Sample
from clickrank.util.notices import Notice

NOTES = {
    "interactions": "paths are relative to this file",
    "by_event": "files that each hold one kind of event",
    "items": "joined on columns.item",
    "users": "joined on columns.user",
    "filter": "other rows are skipped and counted",
    "search": "one displayed list",
    "query": "the same for all items of a search",
    "order": "lines with the same value were bought together",
    "flags": "each column's grade",
    "chosen": "names the chosen item; with its grade",
    "parallel": "one value per shown item",
    "position": "training corrects for it; scoring doesn't need it",
    "engine_rank": "the order before reranking, 1 first",
    "lists": "delimited text",
    "changed": "when a catalog row took effect",
    "item_key": "the id column of data.items",
    "user_key": "the id column of data.users",
    "shown": "the ids that a search showed",
    "label_suffix": "comes between each shown id and its label",
    "ignore": "never features",
    "events": "the strongest event gives the grade",
    "skip": "events that don't count",
    "transform": "cuts the outcome into grades",
}
NO_IMPRESSIONS = (
    "The log has no impressions: nothing says which items were shown and passed over. It does hold "
    "what people look at or buy, so this config trains a recommender, which can also rerank search."
)
ACTIVITY_NOTE = "features of what happened before each search"
ACTIVITY_NOTES = {"events": "events outside searches", "skip": "events that are about no item"}


@dataclass
class Draft:
    format: LogFormat = TABLE
    data: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, Any] = field(default_factory=dict)
    activity: dict[str, Any] | None = None
    recommends: bool = False
    doubts: list[Notice] = field(default_factory=list)

    @property
    def roles(self) -> dict[str, Any]:
        return self.format.columns | self.columns

    @property
    def taken(self) -> set[str]:
        """The columns that have a role."""
        shapes = ("lists", "parallel", "label_suffix")
        values = [value for key, value in self.columns.items() if key not in shapes]
        return {name for value in values for name in ([value] if isinstance(value, str) else value)}

    def unused(self, sample: Sample, *kinds: Kind) -> list[str]:
        """The sample's columns that have no role, of these kinds or else of any."""
        return [name for name in sample.of_kind(*kinds) if name not in self.taken]

    def doubt(self, sentence: str, code: str = "guess") -> None:
        self.doubts.append(Notice(code, sentence))

    def ignore(self, leaks: dict[str, str]) -> None:
        """`leaks` has the evidence against each column."""
        new = [name for name in leaks if name not in self.taken]
        self.columns["ignore"] = [*self.columns.get("ignore", []), *new]
        for key in {"parallel", "lists"}.intersection(self.columns):
            self.columns[key] = {n: mark for n, mark in self.columns[key].items() if n not in new}
        for name in new:
            self.doubt(f"{name!r} seems known only after a click ({leaks[name]}).")

    def text(self, name: str) -> str:
        document = tomlkit.document()
        document.add(tomlkit.comment("Guessed by `clickrank init`. Try it with `clickrank check`."))
        if self.recommends:
            for line in textwrap.wrap(NO_IMPRESSIONS, 98):
                document.add(tomlkit.comment(line))
        for doubt in self.doubts:
            printable = "".join(c if c.isprintable() else " " for c in doubt.sentence)
            document.add(tomlkit.comment(f"UNSURE: {printable}"))
        document["name"] = name
        tables = {key: _table(getattr(self, key), NOTES) for key in ("data", "columns", "labels")}
        if position := self._possible_engine_rank():
            line = f"engine_rank = {tomlkit.string(position).as_string()}"
            tables["columns"].add(tomlkit.comment(f"{line} # if the engine's order was shown"))
        document.update({key: table for key, table in tables.items() if table})
        if self.activity is not None:
            document["activity"] = _table(self.activity, ACTIVITY_NOTES).comment(ACTIVITY_NOTE)
        if self.recommends:
            document["recommend"] = tomlkit.table()
        return tomlkit.dumps(document)

    def _possible_engine_rank(self) -> str | None:
        roles = self.roles
        if "parallel" in roles:
            roles = {"search": "search_id", "position": "position"} | roles
        if self.format.needs_linking or self.recommends or "engine_rank" in roles:
            return None
        return roles.get("position") if "search" in roles else None


def _table(values: dict[str, Any], notes: dict[str, str]) -> Any:
    table = tomlkit.table()
    for key, value in values.items():
        if value:
            table[key] = inline(value) if isinstance(value, dict) else value
            if key in notes:
                table[key].comment(notes[key])
    return table


def inline(values: dict[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table
