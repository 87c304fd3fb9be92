"""A simulated shop whose catalog has a constant column and an ignored one."""

import shutil
from functools import cache

from clickrank.model.registry import Registry
from clickrank.simulation.shop import Shop
from tests.helpers import edit, pipeline, run_gate

SHOP = Shop(items=160, users=60, list_length=8)
CATALOG = SHOP.catalog.assign(
    in_stock=1, title=[f"Thing {n}" for n in range(160)], family=[f"f{n // 4}" for n in range(160)]
)
ITEMS = CATALOG["product_id"][:20].tolist()
QUERY = {"keywords": "cheap bags", "device": "phone", "user_id": "u7"}


def write(folder, **sections):
    config = SHOP.write(folder, searches=900, days=1)
    CATALOG.to_parquet(folder / "catalog.parquet")
    edit(config, columns={"ignore": ["title", "family"]}, gate={"enabled": False})
    return edit(config, train={"rounds": 30, "refit": False}, **sections)


@cache
def _trained(new_folder, has_activity):
    folder = new_folder("stocked")
    with pipeline(write(folder, **({"activity": {}} if has_activity else {}))) as stages:
        run_gate(stages)
    return folder / "work" / "models"


def registry_in(folder, new_folder, has_activity=False):
    """Its v1 is current, and its v2 is a copy."""
    shutil.copytree(_trained(new_folder, has_activity), folder / "work" / "models")
    registry = Registry(folder / "work", "shop")
    shutil.copytree(registry.folder / "v1", registry.folder / "v2")
    return registry


def ids(answer):
    return [item["id"] for item in answer["items"]]
