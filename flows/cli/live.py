"""Start a simulated shop with ten days of history, to look at the console."""

import os
import shutil
import threading
from contextlib import closing
from datetime import timedelta
from typing import TYPE_CHECKING

from clickrank.util.errors import ClickrankError
from flows.cli.options import Workdir

if TYPE_CHECKING:
    from clickrank.service.settings import Settings

_MARK = ".simulated"
_PAGES = {
    "a product's page": "kind=similar&q.product_id=00012",
    "a cart": "kind=together&q.product_id=00012%7C00007",
    "buy again": "kind=again&q.user_id=u7",
}


def run(workdir: Workdir = None, port: int = 8000) -> None:
    try:
        from clickrank.service.http.server import serve
    except ImportError as error:
        raise ClickrankError(f"{error}. Install clickrank with its `api` extra.") from None
    from clickrank.experiments.design import CURRENT, ENGINE, start_experiment
    from clickrank.model.history import Author
    from clickrank.model.registry import LOCATION, Registry
    from clickrank.monitoring.readings import take_readings
    from clickrank.monitoring.rollup import roll_up
    from clickrank.monitoring.watch import check_watch
    from clickrank.rules.revisions import RuleHistory
    from clickrank.rules.rule import parse_rules
    from clickrank.service.access import Access
    from clickrank.service.settings import Settings
    from clickrank.simulation.shoppers import (
        RULES,
        keep_shopping,
        midnight,
        write_orders,
        write_shop,
    )
    from clickrank.util.files import open_workdir
    from flows.server import prefect_server

    os.environ.pop(LOCATION, None)  # a demo must not touch a real shop's models
    folder = open_workdir(workdir) / "live"
    if folder.exists() and not (folder / _MARK).exists():
        raise ClickrankError(f"{folder} is not the simulated shop's. Name another --workdir.")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / _MARK).touch()
    config, registry = write_shop(folder), Registry(folder, "shop")
    settings = Settings(
        model="shop", others=["orders"], workdir=str(folder), log=str(folder / "traffic"), port=port
    )

    demo = Author("the demo")

    with prefect_server() as server:
        from flows.train import train

        server.run(train, config=str(config), workdir=str(folder))
        server.run(train, config=str(write_orders(folder)), workdir=str(folder))
        print("\nSimulating a week of shoppers, to train on.", flush=True)
        start_experiment(registry, ENGINE, CURRENT, demo, 0.8, holdback=True, now=midnight(10))
        _write_history(settings, range(10, 3, -1))
        config.write_text(config.read_text().replace('"logs"', '["logs", "traffic"]'))
        server.run(train, config=str(config), workdir=str(folder))

    print("\nSimulating the days up to now.", flush=True)
    RuleHistory(registry).save(parse_rules(RULES), demo, None)
    _write_history(settings, range(3, -1, -1))
    roll_up(registry, [folder / "traffic"])
    take_readings(registry, [folder / "traffic"])
    check_watch(registry, [folder / "traffic"])

    address, token = f"http://{settings.host}:{port}", Access.of(settings).token
    threading.Thread(target=keep_shopping, args=(address, token), daemon=True).start()
    print(f"\nOpen {address}/ to see the simulated shop. Ctrl-C stops.")
    for page, asked in _PAGES.items():
        print(f"  {page}: {address}/console/try?model=orders&{asked}", flush=True)
    serve(settings)


def _write_history(settings: "Settings", days_ago: range) -> None:
    """Through the service itself, with the times of those days."""
    from numpy.random import default_rng

    from clickrank.service.service import Service
    from clickrank.simulation.shoppers import past_shoppers
    from clickrank.traffic.records import Reported

    with closing(Service(settings)) as service:
        for age in days_ago:
            random = default_rng(age)
            for moment, shopper in past_shoppers(age, random):
                answer = service.answer(shopper.request, moment.isoformat())
                if events := shopper.events(answer, random):
                    later = moment + timedelta(seconds=20)
                    service.record(Reported(time=later.isoformat(), events=events))
