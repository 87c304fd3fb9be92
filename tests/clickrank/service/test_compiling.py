import shutil

from clickrank.activity.live import follower
from clickrank.activity.state import handle
from clickrank.activity.state.room import Bounds
from tests.clickrank.service.servers import in_process, posted
from tests.helpers import ROOT, n_signatures, python

STORED = ROOT / "tests" / "stored" / "format-2"


def compiles_in_requests(workdir):
    """With so little room that every array grows, and is cut back to its bound."""
    follower.BOUNDS = Bounds(*[300] * 6)
    handle._LIVE_ROOM = 10
    with in_process(workdir, model="stored") as api:
        before = n_signatures()
        for number in range(120):
            query = {"user_id": f"u{number % 9}", "keywords": f"k{number}", "device": "phone"}
            items = [{"id": f"{number + place:05}", "price": 3} for place in range(8)]
            event = {"user_id": "u1", "id": "00001", "event": f"e{number}", "timestamp": 1.8e9}
            passed = [event | {"timestamp": 1.7e9}] * (number % 2)
            answer = posted(api, "/rank", query=query, items=items, activity=passed)
            click = {"search_id": answer["search_id"], "id": items[0]["id"], "event": "click"}
            posted(api, "/events", events=[click, event, click | {"event": "cart"}])
        assert api.delete("/users/u1").is_success
        posted(api, "/rank", query=query, items=items)
        return n_signatures() - before


def test_no_kernel_is_compiled_in_a_request_after_a_start_or_a_restart(tmp_path):
    shutil.copytree(STORED / "models", tmp_path / "models")
    script = (
        "import sys; from tests.clickrank.service import test_compiling\n"
        "assert test_compiling.compiles_in_requests(sys.argv[1]) == 0"
    )
    for _ in range(2):  # the second starts from the snapshot that followed the erasure
        done = python("-c", script, tmp_path)
        assert done.returncode == 0, done.stderr
