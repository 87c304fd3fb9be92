"""A simulated shop whose visitors browse one family of items, mostly in its order."""

from functools import cache

import numpy as np
import pandas as pd

from tests.helpers import edit, pipeline, run_gate

START = pd.Timestamp("2025-01-01", tz="UTC")
N_FAMILIES, FAMILY = 60, 8
COLD = "cold"
"""An item of family 3 that has no event."""
ROLES = {"item": "item", "session": "session", "user": "user", "time": "time", "event": "event"}
CATALOG = pd.DataFrame(
    [(f"{n:03}", f"f{n // FAMILY}", 10 + n % 7) for n in range(N_FAMILIES * FAMILY)]
    + [(COLD, "f3", 9)],
    columns=["item", "family", "price"],
)


def family_of(ids):
    return CATALOG.set_index("item")["family"][list(ids)].tolist()


def views(sessions=1_500, seed=0):
    random = np.random.default_rng(seed)
    rows = []
    for session in range(sessions):
        family, place = int(N_FAMILIES * random.random() ** 2), random.integers(FAMILY)
        user = f"u{random.integers(sessions)}" if random.random() < 0.3 else None
        for step in range(random.integers(2, 7)):
            place = (place + (1 if random.random() < 0.7 else random.integers(FAMILY))) % FAMILY
            event = "purchase" if random.random() < 0.05 else "view"
            rows.append(
                (
                    f"s{session}",
                    user,
                    300 * session + 20 * step,
                    f"{family * FAMILY + place:03}",
                    event,
                )
            )
    log = pd.DataFrame(rows, columns=["session", "user", "time", "item", "event"])
    return log.assign(time=START + pd.to_timedelta(log["time"], "s"))


def write(folder, log, roles=ROLES, *, catalog=CATALOG, file="views.csv", rounds=20, **sections):
    folder.mkdir(exist_ok=True)
    log.to_csv(folder / file, index=False)
    catalog.to_csv(folder / "items.csv", index=False)
    data = {"interactions": file, "items": "items.csv"}
    quick = {"rounds": rounds, "refit": False}
    config = edit(
        folder / "shop.toml", name="shop", data=data, columns=roles, train=quick, recommend={}
    )
    return edit(config, **sections)


@cache
def trained(new_folder):
    """The workdir, and the run."""
    folder = new_folder("views")
    with pipeline(write(folder, views())) as stages:
        assert run_gate(stages).outcome == "promoted"
        return folder / "work", stages.run()


def after(seconds):
    """A time after the log."""
    return START + pd.Timedelta(seconds=300 * 1_500 + seconds)
