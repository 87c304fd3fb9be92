"""The monitor's work in a process of its own, which the console starts: WORKDIR NAME BUCKET LOG."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    if hasattr(os, "nice"):  # before the slow imports, so that the service has the cores first
        os.nice(15)
    from clickrank.catalog.backup import changes_in
    from clickrank.model.registry import Registry
    from clickrank.monitoring.drift import check_drift
    from clickrank.monitoring.readings import take_readings
    from clickrank.monitoring.rollup import roll_up

    workdir, name, location, *logs = sys.argv[1:]
    registry, folders = Registry(Path(workdir), name, location), list(map(Path, logs))
    roll_up(registry, folders)
    check_drift(registry, changes_in(folders))
    take_readings(registry, folders)
