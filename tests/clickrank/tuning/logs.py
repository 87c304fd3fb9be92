"""Simulated logs, each with one gain that the default config misses."""

import numpy as np
import pandas as pd

from tests.helpers import GRADED, graded_rows, project


def clicked(rows, appeal):
    drawn = appeal + np.random.default_rng(9).normal(size=len(rows))
    return rows.drop(columns="quality").assign(grade=(drawn > np.quantile(drawn, 0.75)) * 1)


def crossed_rows(strength=0.8):
    """Colour and shape matter together, but never alone."""
    rows, random = graded_rows(700), np.random.default_rng(3)
    colour, shape = random.integers(12, size=(2, len(rows)))
    rows = rows.assign(colour=[f"c{n}" for n in colour], shape=[f"s{n}" for n in shape])
    rows[["noise1", "noise2"]] = random.normal(size=(len(rows), 2)).round(2)
    return clicked(rows, strength * (-1.0) ** (colour + shape))


def cross(folder):
    return project(folder, crossed_rows())


def ratio(folder):
    """The price per kilogram decides, and weights span several orders of magnitude."""
    rows = graded_rows(600)
    size, dearness, noise = np.random.default_rng(1).normal(size=(3, len(rows)))
    rows = rows.assign(weight=np.exp(3 * size), price=np.exp(3 * size + 0.3 * dearness))
    return project(folder, clicked(rows.assign(noise=noise), -dearness))


def depth(folder):
    """The grade flips with each of eight flags, which are uneven so that splits find them."""
    rows = graded_rows(1_000)
    flags = np.random.default_rng(2).random((len(rows), 8)) < 0.25
    rows[[f"flag{n}" for n in range(8)]] = flags * 1
    rows = rows.drop(columns="quality").assign(grade=flags.sum(1) % 2)
    return project(folder, rows)


def window(folder):
    """Which items are in demand changes every minute, and a search comes every three seconds."""
    rows = graded_rows(1_000, items=12)
    seconds, item = rows.index // 8 * 3, rows["item"].str[1:].astype(int)
    demand = np.random.default_rng(4).normal(size=(50, 12))[seconds // 60, item]
    rows["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")
    activity = {"families": ["item"]}
    return project(folder, clicked(rows, demand), GRADED | {"time": "time"}, activity=activity)
