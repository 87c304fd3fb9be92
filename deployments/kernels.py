"""Compiles the kernels for an image, by training and serving a simulated shop."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from numpy.random import default_rng

from clickrank.config import load_config
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.release import release
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.simulation.shoppers import shoppers, write_orders, write_shop


def compile_kernels(folder: Path) -> None:
    for config in (write_shop(folder), write_orders(folder)):
        with Cache.open(folder) as cache:
            release(Pipeline(load_config(config), cache))
    settings = Settings(model="shop", others=["orders"], workdir=str(folder), log=f"{folder}/log")
    with closing(Service(settings)) as service:
        for shopper in shoppers(20, day=3):
            answer = service.answer(shopper.request | {"add": 5, "explain": True})
            answer["items"] = [item for item in answer["items"] if not item.get("added")]
            service.events.take([shopper.events(answer, default_rng(0))])
            service.answer(
                {
                    "query": shopper.request["query"],
                    "items": [],
                    "limit": 5,
                    "is_recommendation": True,
                }
            )
        service.erase(shopper.request["query"]["user_id"], None)
        service.catch_up()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        compile_kernels(Path(scratch))
