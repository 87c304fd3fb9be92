import os
import shutil
import signal

import psutil
import pytest

from tests.helpers import ROOT, python

SLEEPER = """
import pathlib, subprocess, sys
sleeper = subprocess.Popen(["sleep", "100"], start_new_session=True)
pathlib.Path(sys.argv[1]).write_text(str(sleeper.pid))
"""
TESTS = f"""
import signal, subprocess, sys
import tests.processes

def test_children_can_be_interrupted():
    child = subprocess.Popen(["sleep", "100"])
    child.send_signal(signal.SIGINT)
    assert child.wait(20) == -signal.SIGINT

def test_leaves_an_orphan():
    tests.processes.GRACE_SECONDS = 0.1
    subprocess.run([sys.executable, "-c", {SLEEPER!r}, "pid"], check=True)
"""


@pytest.mark.skipif(not psutil.LINUX, reason="Orphans can be adopted on Linux only.")
def test_a_background_run_can_interrupt_its_children_and_fails_if_one_is_left(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_inner.py").write_text(TESTS)
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        done = python("-m", "pytest", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
    finally:
        signal.signal(signal.SIGINT, before)
    assert "2 passed, 1 error" in done.stdout, done.stdout
    assert "The tests left processes running: ['sleep 100']" in done.stdout
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
