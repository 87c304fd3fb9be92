"""Auditing a shop's tags, which are often wrong in ways that would teach a model nonsense."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from clickrank.events.actions import CART, CLICK, IMPRESSION, PURCHASE, VIEW, Action
from clickrank.events.event import currency_code, main_currency
from clickrank.util.names import listing
from clickrank.util.notices import Notice

Origin = tuple[int, int]
"""A file's number, and a line of it."""
_WORDS = {CLICK: "clicks", VIEW: "product views", CART: "carts", PURCHASE: "purchases"}
_FEW_EVENTS = 20
_FEW_SHARED = 0.1
_FEW_LISTS = 0.05


def has_enough_lists(kinds: Mapping[str, int]) -> bool:
    """To rank searches by. A stray one is a leftover of some test, or of a single page."""
    return kinds.get(IMPRESSION, 0) > _FEW_LISTS * sum(kinds.get(kind, 0) for kind in _WORDS)


@dataclass
class Tagging:
    """What the events of a whole export say of each other."""

    events: Counter[str] = field(default_factory=Counter)
    """By kind, as are the next three."""
    crowded: Counter[str] = field(default_factory=Counter)
    crowds: Counter[str] = field(default_factory=Counter)
    """The items of the crowded events."""
    ids: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    orders: list[tuple[int, Origin, str]] = field(default_factory=list)
    """The time and origin of each purchase with an id, and that id with its items."""
    currencies: Counter[str] = field(default_factory=Counter)
    """Of the purchases."""

    @classmethod
    def of(cls, actions: Iterable[tuple[Action, Origin]]) -> "Tagging":
        tagging = cls()
        for action, origin in actions:
            ids = [product.id for product in action.products]
            tagging.events[action.kind] += 1
            tagging.ids[action.kind].update(ids)
            if action.is_crowded:
                tagging.crowded[action.kind] += 1
                tagging.crowds[action.kind] += len(ids)
            if action.order:
                tagging.orders.append((action.time, origin, repr([action.order, sorted(ids)])))
            if action.kind == PURCHASE and action.currency:
                tagging.currencies[currency_code(action.currency)] += 1
        return tagging

    def add(self, other: "Tagging") -> None:
        for name in ("events", "crowded", "crowds", "currencies"):
            getattr(self, name).update(getattr(other, name))
        for kind, ids in other.ids.items():
            self.ids[kind].update(ids)
        self.orders += other.orders

    def repeated_orders(self) -> set[Origin]:
        """All but the first of each, whichever device sent them."""
        firsts: dict[str, Origin] = {}
        pairs = ((origin, order) for _, origin, order in sorted(self.orders))
        return {origin for origin, order in pairs if firsts.setdefault(order, origin) != origin}

    def foreign_kinds(self) -> dict[str, float]:
        """Those whose ids are not the ids that people saw, each with the share that is."""
        seen = self.ids[IMPRESSION] + self.ids[VIEW]
        foreign = {}
        for kind in (CLICK, CART, PURCHASE):
            own = self.ids[kind]
            if min(self.events[kind], self.events[IMPRESSION] + self.events[VIEW]) < _FEW_EVENTS:
                continue
            shared = own.keys() & seen.keys()
            shares = [sum(ids[id] for id in shared) / ids.total() for ids in (own, seen)]
            # A log of few views may well lack most of the ids, but then it has few others.
            if max(shares) < _FEW_SHARED:
                foreign[kind] = shares[0]
        return foreign

    def notices(self) -> Iterator[Notice]:
        for kind, count in self.crowded.items():
            sentence = (
                f"{count:,} of {self.events[kind]:,} {_WORDS[kind]} have many items, "
                f"{self.crowds[kind] / count:.0f} on average. They do not say which was chosen, "
                "and are left out. Have the tag send only the chosen item."
            )
            yield Notice("crowded_events", sentence, kind)
        for kind, share in self.foreign_kinds().items():
            ours = next(iter(self.ids[IMPRESSION] or self.ids[VIEW]))
            sentence = (
                f"Only {share:.1%} of the items in {_WORDS[kind]} have an id that was listed or "
                f"viewed: they are like {next(iter(self.ids[kind]))[:40]!r}, not {ours[:40]!r}. "
                "They are left out. Have all tags send the same id for an item."
            )
            yield Notice("foreign_ids", sentence, kind)
        if repeated := self.repeated_orders():
            sentence = (
                f"{len(repeated):,} of {self.events[PURCHASE]:,} purchases repeat an earlier "
                "transaction, as when its page is loaded again. Each counts once."
            )
            yield Notice("repeated_orders", sentence)
        if len(self.currencies) > 1:
            counts = listing(f"{name} ({n:,})" for name, n in self.currencies.most_common())
            sentence = (
                f"Purchases are in several currencies: {counts}. Only prices in "
                f"{main_currency(self.currencies)} describe the items."
            )
            yield Notice("currencies", sentence)
