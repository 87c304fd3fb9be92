"""Simulated visits to the shop: searches, and the product pages viewed between them."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from clickrank.simulation.shop import (
    CATEGORIES,
    CONFIG,
    KEYWORDS,
    RELEVANCE_EDGES,
    START,
    Shop,
    pick,
    write_files,
)

PAGE_EVENTS = ["image", "info", "rating"]
_MAX_SEARCHES, _MAX_PAGE_VIEWS = 6, 4  # per session, and before one search
_SPARE_MATCHES = 7  # beyond a list's length, so that a session's lists differ
_CHOOSINESS = 1.1  # the log odds of a choice per unit of appeal
_SHOP = Shop(users=4_000, list_length=25)
_CONFIG = CONFIG.replace('time = "', 'session = "session_id"\ntime = "')
_CONFIG += '\n[activity]\nevents = "pages.csv"\n'


class SessionLog(NamedTuple):
    searches: pd.DataFrame
    """A row per shown item, with its true `relevance` and its `grade`."""
    pages: pd.DataFrame
    """A row per view of a product page."""


class _Visits(NamedTuple):
    """A row per session. The matrices have a column per item that matches its keywords."""

    user: np.ndarray
    start: np.ndarray
    keywords: np.ndarray
    device: np.ndarray
    item: np.ndarray
    price: np.ndarray
    appeal: np.ndarray
    engine_score: np.ndarray


@dataclass(frozen=True)
class Sessions:
    """The engine knows part of an item's lasting appeal, and nothing of visitors or trends."""

    shop: Shop = _SHOP
    """Its `old_ranker` and `drift` play no part."""
    browsing: float = 0.55
    """The chance that product pages are viewed before a search."""
    interest: float = 1.6
    """The appeal that the item viewed last gains."""
    trend: float = 2.0
    """The appeal that a trending item gains at its peak."""
    engine_noise: float = 1.0

    def log(self, sessions: int = 4_000, days: int = 6) -> SessionLog:
        """Both frames are in order of time."""
        random = self.shop.random(5)
        visits = self._visits(sessions, days, random)
        lengths = np.minimum(random.geometric(0.45, sessions), _MAX_SEARCHES)
        seconds, steps = visits.start, []
        for step in range(lengths.max()):
            seconds = seconds + random.integers(180, 600, sessions)
            steps.append(self._step(visits, np.flatnonzero(lengths > step), step, seconds, random))
        searches, pages = (
            pd.concat(frames).sort_values("timestamp", kind="stable", ignore_index=True)
            for frames in zip(*steps, strict=True)
        )
        return SessionLog(searches, pages)

    def write(self, folder: Path, sessions: int = 4_000, days: int = 6) -> Path:
        """Daily logs, the page views, the catalog and a config. Returns the config's path."""
        searches, pages = self.log(sessions, days)
        logs = searches.groupby((searches["timestamp"] - START).dt.days)
        config = write_files(folder, self.shop.catalog.drop(columns="price"), logs, _CONFIG)
        pages.to_csv(folder / "pages.csv", index=False)
        return config

    def _visits(self, count: int, days: int, random: np.random.Generator) -> _Visits:
        shop, width = self.shop, self.shop.list_length + _SPARE_MATCHES
        user = random.integers(shop.users, size=count)
        start = np.sort(random.integers(days * 86_400 - 3_700, size=count))
        # A need is keywords, their matches and a taste for each. Most return visits keep theirs.
        needs = shop.users + count
        need = np.where(random.random(count) < 0.75, user, shop.users + np.arange(count))
        keywords = random.integers(len(KEYWORDS), size=(needs, 1))
        item = shop.matches(keywords % len(CATEGORIES), width, random)[need]
        taste = random.normal(0, 0.7, (needs, width))[need]
        style, wanted = divmod(keywords[need], len(CATEGORIES))
        lasting = shop.appeal(item, wanted, style, user[:, None], 0)
        price = shop.catalog["price"].to_numpy()[item] * random.lognormal(0, 0.1, item.shape)
        budget = random.normal(3.5, 0.5, shop.users)[user, None]  # the log of a price
        personal = taste + 0.5 - 1.2 * np.abs(np.log(price) - budget)
        return _Visits(
            user,
            start,
            keywords[need, 0],
            random.integers(2, size=count),
            item,
            price.round(2),
            lasting + personal + self._trends(item, start[:, None]),
            lasting + random.normal(0, self.engine_noise, item.shape),
        )

    def _trends(self, item: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """A quarter of the items peak for some hours, every two to five days."""
        trending, period, phase = self.shop.random(6).random((3, self.shop.items))[:, item]
        angle = 2 * np.pi * (seconds / ((2 + 3 * period) * 86_400) + phase)
        return self.trend * (trending < 0.25) * np.exp(6 * (np.cos(angle) - 1))

    def _step(
        self,
        visits: _Visits,
        session: np.ndarray,
        step: int,
        seconds: np.ndarray,
        random: np.random.Generator,
    ) -> SessionLog:
        """One search of each of these sessions, and the page views before it."""
        count, length = len(session), self.shop.list_length
        scores = visits.engine_score[session]
        order = np.argsort(-scores - random.normal(0, 0.3, scores.shape), axis=1)[:, :length]
        shown, position = (session[:, None], order), np.arange(1, length + 1)
        item, appeal = visits.item[shown], visits.appeal[shown]
        log_attention = -self.shop.bias * np.log(position)

        # Page views, the latest first. Each is of the same item as the next, or of another.
        views = (random.random(count) < self.browsing) * random.geometric(0.45, count)
        odds = _CHOOSINESS * appeal + 0.5 * log_attention
        viewed = np.column_stack([_choose(odds, random) for _ in range(_MAX_PAGE_VIEWS)])
        viewed = np.where(random.random(viewed.shape) < 0.4, viewed[:, :1], viewed)
        row, age = np.nonzero(np.arange(_MAX_PAGE_VIEWS) < views[:, None])
        before = 25 * age + random.integers(5, 25, len(row))
        pages = self._rows(visits, session[row], seconds[session[row]] - before).assign(
            product_id=self.shop.item_ids(item[row, viewed[row, age]]),
            event=pick(PAGE_EVENTS, random.integers(len(PAGE_EVENTS), size=len(row))),
        )

        # The item viewed last is wanted more, and is found wherever it is in the list.
        last = (views > 0)[:, None] & (position - 1 == viewed[:, :1])
        appeal = appeal + self.interest * last
        odds = _CHOOSINESS * appeal + np.where(last, 0, log_attention)
        clicked = np.zeros(item.shape, bool)
        for chance in (0.95, 0.08):  # of a first and a second click
            clicked[np.arange(count), _choose(odds, random)] |= random.random(count) < chance
        relevance = np.digitize(appeal, RELEVANCE_EDGES)
        carted = clicked & (random.random(item.shape) < 0.02 + 0.02 * relevance)
        sold = carted & (random.random(item.shape) < 0.5)
        search = np.repeat(np.arange(count), length)
        of_row = session[search]
        searches = self._rows(visits, of_row, seconds[of_row]).assign(
            keywords=pick(KEYWORDS, visits.keywords[of_row]),
            device=pick(["phone", "desktop"], visits.device[of_row]),
            product_id=self.shop.item_ids(item),
            price=visits.price[shown].ravel(),
            position=np.tile(position, count),
            relevance=relevance.ravel(),
            grade=(clicked.astype(int) + carted + sold).ravel(),
        )
        searches.insert(0, "search_id", pick([f"s{number}-{step}" for number in session], search))
        return SessionLog(searches, pages)

    def _rows(self, visits: _Visits, session: np.ndarray, seconds: np.ndarray) -> pd.DataFrame:
        users = [f"u{number}" for number in range(self.shop.users)]
        return pd.DataFrame(
            {
                "session_id": pick([f"v{number}" for number in range(len(visits.user))], session),
                "user_id": pick(users, visits.user[session]),
                "timestamp": START + pd.to_timedelta(seconds, "s"),
            }
        )


def _choose(log_odds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A column per row, drawn from the softmax (the Gumbel-max trick)."""
    return np.argmax(log_odds + random.gumbel(size=log_odds.shape), axis=1)
