"""The cells of the ranking table: one file each, and the table that they make."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from clickrank.evaluation.statistics import interval, paired_difference
from clickrank.util.files import write_text

OURS, RULE, ON_OUR_FEATURES = "clickrank", "rule", "lightgbm-on-ours"
LIGHTGBM, CATBOOST, TUNED = "lightgbm", "catboost", "-tuned"
SPLIT, EXAMPLE = "clickrank-split", "clickrank-example"
LABELS = {
    OURS: "clickrank, defaults",
    OURS + TUNED: "clickrank, tuned",
    LIGHTGBM: "LightGBM",
    LIGHTGBM + TUNED: "LightGBM, tuned",
    CATBOOST: "CatBoost",
    CATBOOST + TUNED: "CatBoost, tuned",
    ON_OUR_FEATURES: "LightGBM on our features",
    ON_OUR_FEATURES + TUNED: "LightGBM on our features, tuned",
    RULE: "the best simple rule",
    SPLIT: 'clickrank with `split.by = "last_per_user"`',
    EXAMPLE: "clickrank with `examples/ranklens.toml`",
}


@dataclass
class Cell:
    ndcg: list[float]
    """Of each held-out list."""
    note: str
    attempt: Sequence = ()
    """A rival's `Attempt`, which tuning has to beat."""
    seconds: float = 0
    limits: str = ""

    @property
    def cut_short(self) -> bool:
        return bool(self.attempt and self.attempt[-1])


@dataclass
class Results:
    folder: Path

    def get(self, data: str, ranker: str) -> Cell | None:
        path = self.folder / data / f"{ranker}.json"
        return Cell(**json.loads(path.read_text())) if path.exists() else None

    def save(self, data: str, ranker: str, cell: Cell) -> None:
        write_text(self.folder / data / f"{ranker}.json", json.dumps(asdict(cell)))

    def print(self, titles: dict[str, str]) -> None:
        cells = {(d, r): cell for d in titles for r in LABELS if (cell := self.get(d, r))}
        rows: list[list[str]] = []
        verdicts: dict[str, list[str]] = {"loses to": [], "beats": []}
        for ranker, label in LABELS.items():
            rows.append([label])
            for data, title in titles.items():
                if not (cell := cells.get((data, ranker))):
                    applies = data == "ranklens" or ranker not in (SPLIT, EXAMPLE)
                    rows[-1].append("not run" if applies else "")
                    continue
                values = np.array(cell.ndcg)
                text = "{:.3f} ({:.3f} to {:.3f})".format(values.mean(), *interval(values))
                text += " †" * cell.cut_short
                if ranker != OURS and (ours := cells.get((data, OURS))):
                    gap = paired_difference(values, np.array(ours.ndcg))
                    text += "<br>{mean:+.3f} ({low:+.3f} to {high:+.3f})".format(**gap.model_dump())
                    if gap.low > 0 or gap.high < 0:
                        verdict = "loses to" if gap.mean > 0 else "beats"
                        verdicts[verdict].append(f"{label} on {title}, by {abs(gap.mean):.3f}")
                rows[-1].append(text)
        lists = {data: f"{len(cell.ndcg):,}" for (data, _), cell in cells.items()}
        rows.append(["held-out lists", *(lists.get(data, "") for data in titles)])
        print_table(["NDCG@10", *titles.values()], rows)
        print("\nBelow each score is its paired difference from our defaults. Intervals are 95%.")
        print("† The bound on one fit ended it before early stopping did, so it might score more.")
        for verdict, found in verdicts.items():
            print(f"\nWith its defaults, clickrank clearly {verdict}:")
            print(*(f"- {line}" for line in found or ["none"]), sep="\n")
        details = [
            [titles[data], LABELS[ranker], f"{cell.seconds:.0f} s", cell.limits, cell.note]
            for (data, ranker), cell in cells.items()
        ]
        print_table(["data", "ranker", "took", "limits", "what it chose"], details)
