"""Writes a fixture for a new format: `python -m tests.stored.make FOLDER`. Keep the old ones."""

import shutil
import sys
import tempfile
from pathlib import Path

from clickrank import Ranker
from tests.clickrank.features.test_plan import CHAINS, every_kind_of_column, parquet_project
from tests.encoders.cases import CASES, DATA
from tests.helpers import edit, python


def main(target):
    with tempfile.TemporaryDirectory(prefix="stored-") as folder:
        folder, rows = Path(folder), every_kind_of_column(queries=120)
        shutil.copytree(DATA, folder, dirs_exist_ok=True)
        rows.drop_duplicates("item")[["item", "size"]].to_csv(folder / "items.csv", index=False)
        entries = [case.entry(lambda path: path.name) for case in CASES] + CHAINS
        params = {"colsample_bytree": 0.05, "min_child_weight": 0, "max_depth": 2}
        config = parquet_project(folder, rows.drop(columns="size"), name="stored", features=entries)
        edit(config, data={"items": "items.csv"}, gate={"enabled": False})
        edit(config, train={"params": params, "rounds": 150, "early_stopping": 0})
        assert python("-m", "flows.train", "--config", config, "--workdir", folder).returncode == 0
        shutil.copytree(
            folder / "models", target / "models", ignore=shutil.ignore_patterns(".*", "*.html")
        )
        for name in ("config.toml", "brands.csv", "vectors.txt"):
            shutil.copy(folder / name, target)
        for path in target.rglob("lineage.json"):
            path.write_text(path.read_text().replace(f"{folder}/", ""))
        rows = rows[:40].drop(columns=["grade", "size"])
        rows.assign(score=Ranker.load("stored", workdir=target).score(rows)).to_parquet(
            target / "scored.parquet"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
