"""One request to the console: what was asked for, and what every screen needs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

from clickrank.catalog.catalog import TITLES, Catalog
from clickrank.io.values.scalars import id_texts
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.rollup import Naming
from clickrank.service.console.history import History
from clickrank.service.console.versions import VersionCache
from clickrank.service.models.live import LiveModel
from clickrank.service.service import Service
from clickrank.util.keys import text_keys

_PICTURES = ("image", "image_url", "image_link", "picture", "thumbnail", "poster", "img", "url")
_PICTURE = re.compile(r"https?://\S+|data:image/")
_IS_IMAGE = re.compile(r"\.(?:jpe?g|png|webp|avif|gif|svg)(?:\?|$)", re.IGNORECASE)


class Card(NamedTuple):
    id: str
    title: str | None
    picture: str | None


def cards_of(ids: Sequence[Any], catalog: Catalog) -> list[Card]:
    texts = [id or "" for id in id_texts(ids)]
    if not texts:
        return []
    keys = text_keys(texts)
    items = catalog.at(keys, math.inf)

    def column(name: str) -> list[Any]:
        values = items.values(name)
        if name == "url":  # which is as often the item's page
            return [own if _IS_IMAGE.search(str(own)) else None for own in values]
        return values

    titles, pictures = (zip(*map(column, names), strict=True) for names in (TITLES, _PICTURES))
    return [
        Card(
            id,
            next((str(own)[:200] for own in title if own), None),
            next((own for own in picture if isinstance(own, str) and _PICTURE.match(own)), None),
        )
        for id, title, picture in zip(texts, titles, pictures, strict=True)
    ]


class Page(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


class Redirect(NamedTuple):
    url: str


@dataclass
class Visit:
    service: Service
    model: LiveModel
    history: History
    versions: VersionCache
    given: Mapping[str, str]
    """The address's parameters, and a form's fields."""
    notices: list[str] = field(default_factory=list)

    @property
    def registry(self) -> Registry:
        return self.history.registry

    @cached_property
    def naming(self) -> Naming:
        return Naming(self.registry)

    def get(self, name: str) -> str:
        return self.given.get(name, "").strip()

    @property
    def page(self) -> int:
        """Of a long list, from 1."""
        return max(int(text), 1) if re.fullmatch(r"[0-9]{1,6}", text := self.get("page")) else 1

    def days(self) -> Days:
        """The log, rolled up as far as a page can wait for."""
        days, is_whole = self.history.days(is_cut_off=bool(self.service.buckets.problem))
        if not is_whole:
            self.notices.append("The latest traffic is being rolled up. Reload in a moment.")
        return days

    def cards(self, ids: Sequence[Any]) -> list[Card]:
        return cards_of(ids, self.model.catalog)

    def url(self, screen: str = "", **parameters: Any) -> str:
        """It names the model too, where the service has several."""
        own = {"model": self.model.asked_as} | parameters
        query = urlencode({name: value for name, value in own.items() if value not in (None, "")})
        return (f"/console/{screen}" if screen else "/") + (f"?{query}" if query else "")
