"""A simulated shop that logs one file a night."""

import numpy as np

from clickrank.simulation.shop import Shop, as_events
from tests.helpers import edit


class Nights:
    def __init__(self, folder, searches=700, seed=0):
        self.shop = Shop(seed, items=160, users=200, list_length=8, bias=0.5, drift=0.02)
        self.folder, self.searches, self.day = folder, searches, 0
        self.config = edit(self.shop.write(folder, searches, days=1), train={"rounds": 40})
        self.workdir = folder / "work"

    def next(self, scrambled=False, change=lambda rows: rows):
        self.day += 1
        rows = self.shop.searches(self.searches, self.day)
        if scrambled:
            rows["grade"] = np.random.default_rng(self.day).permutation(rows["grade"])
        path = self.folder / "logs" / f"day-{self.day:02}.csv"
        as_events(change(rows)).to_csv(path, index=False)
        return path

    def candidates(self):
        return self.shop.searches(1, 99)[["user_id", "keywords", "device", "product_id"]]
