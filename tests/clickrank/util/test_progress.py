import os
import pty
import subprocess
import sys
import time

import pytest

from clickrank.util import progress
from clickrank.util.workers import Threads

WORK = """
import time
from clickrank.util import progress
progress.LINE_SECONDS = 0.05
with progress.shown("train"), progress.step("encode"), progress.counting("parts", 4) as count:
    count.done = 1
    time.sleep(1)
    print("{}")
"""


def test_the_time_left_goes_by_the_pace_so_far():
    count = progress.Count("rounds", 500, is_bound=True, done=100, started=time.monotonic() - 60)
    assert str(count) == "100 of at most 500 rounds, at most 4 min left"


def test_workers_count_their_parts_and_a_count_within_them_is_not_shown():
    def work(part):
        with progress.counting("rows", 9):
            return part

    with progress.watched(print, 60), progress.step("encode"):
        now = progress._steps.get()[-1]
        seen = [
            (now.count.unit, now.count.done, now.count.total) for _ in Threads().map(work, "ab")
        ]
    assert seen == [("parts", 1, 2), ("parts", 2, 2)]


def test_without_a_terminal_lines_go_to_standard_error():
    done = subprocess.run([sys.executable, "-c", WORK], capture_output=True, text=True, check=True)
    assert done.stdout == "{}\n"
    assert "encode: 0 s so far; 1 of 4 parts, about" in done.stderr
    assert "\x1b" not in done.stderr


def test_a_terminal_gets_a_bar_and_piped_output_stays_clean():
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    pipes = {"stdout": subprocess.PIPE, "stderr": terminal}
    done = subprocess.run([sys.executable, "-c", WORK], env=environment, timeout=60, **pipes)
    shown = os.read(reader, 65_536).decode(errors="replace")
    os.close(reader), os.close(terminal)
    assert done.stdout == b"{}\n"
    assert "━" in shown and "1 of 4 parts" in shown


@pytest.mark.parametrize(
    ("given", "used"), [({}, "passive"), ({"OMP_WAIT_POLICY": "active"}, "active")]
)
def test_idle_threads_sleep_unless_the_user_says_otherwise(given, used):
    environment = {k: v for k, v in os.environ.items() if "OMP_" not in k} | given
    code = "import flows.train, xgboost"
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=environment | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
    )
    spins = {
        line.split("=")[1].strip(" '") for line in done.stderr.splitlines() if "SPINCOUNT" in line
    }
    assert spins and (spins == {"3000"}) == (used == "passive")
