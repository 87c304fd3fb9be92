"""A small simulated shop with sessions, and models of it that need no Prefect."""

import numpy as np
import pandas as pd

from clickrank import Ranker
from clickrank.simulation.sessions import Sessions
from clickrank.simulation.shop import Shop, as_events
from tests.helpers import edit, pipeline

SHOP = Sessions(Shop(items=160, users=150, list_length=8))


def every_event(searches, pages):
    """No two touches of a visitor have one time, so that "last" has one meaning."""
    events = as_events(searches)
    late = (events["event"] != "view") * events["position"]
    events["timestamp"] += pd.to_timedelta(late, "ms")
    return pd.concat([events, pages], ignore_index=True)


def write(folder, events, **sections):
    config = SHOP.write(folder, sessions=5, days=1)
    for old in folder.glob("logs/*"):
        old.unlink()
    events[events["search_id"].notna()].to_csv(folder / "logs" / "log.csv", index=False)
    pages = events[events["search_id"].isna()].dropna(axis=1, how="all")
    pages.to_csv(folder / "pages.csv", index=False)
    quick = {"rounds": 40, "refit": False, "params": {"eta": 0.2}}
    edit(config, train=quick, columns={"engine_rank": "position"}, position={"correct": False})
    return edit(config, **sections)


def trained(config):
    """The ranker, and the rows with the activity columns that training gave them."""
    with pipeline(config) as stages:
        return Ranker.load(stages.publish().path), described(stages)


def described(stages):
    data = stages.label().dataset(stages.split(), activity=stages.activity())
    names = [*data.columns.search, data.columns.item, *data.activity_columns]
    rows = pd.concat([data.table(part, names).to_pandas() for part in data.parts])
    rows = rows[rows.groupby("__query")["__grade"].transform("nunique") > 1]
    keys = [*data.columns.search, data.columns.item]
    rows = rows.astype(dict.fromkeys(keys, str)).set_index(keys).sort_index()
    return rows.filter(like="activity.")


def assert_same(found, expected):
    assert len(expected.columns) > 10
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=2e-6, atol=1e-30, err_msg=name)
