import pytest

from clickrank import ClickrankError
from clickrank.model import params
from clickrank.pipeline.preflight import checked_config
from flows.cli.main import main
from tests.helpers import edit


@pytest.fixture
def no_gpu():
    if not params._problem_with("cuda"):
        pytest.skip("This machine has a GPU.")


@pytest.mark.parametrize("command", ["train", "tune", "check"])
@pytest.mark.parametrize("device", ["cuda", "gpu", "cuda:1"])
def test_a_missing_gpu_is_refused_before_any_stage(no_gpu, shop, capsys, command, device):
    edit(shop, train={"params": {"device": device}})
    assert main([command, "--config", str(shop), "--workdir", str(shop.parent / "work")]) == 1
    assert "Remove `device` to train on the CPU" in capsys.readouterr().err
    assert not (shop.parent / "work").exists()


def test_a_machine_that_does_not_train_needs_no_gpu(shop):
    checked_config(edit(shop, train={"params": {"device": "cuda"}}), trains_here=False)
    checked_config(edit(shop, cluster={"scheduler": "tcp://127.0.0.1:8786"}))


def test_a_cluster_without_a_gpu_is_refused_before_any_stage(no_gpu, shop, train):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        edit(shop, train={"params": {"device": "cuda"}})
        with pytest.raises(ClickrankError, match="Remove `device`"):
            train(edit(shop, cluster={"scheduler": cluster.scheduler_address}))
    assert not list(shop.parent.glob("work/cache/ingest-*"))


@pytest.mark.parametrize(
    ("device", "sections", "message"),
    [
        ("cuda", {"train": {"external_memory": True}}, "external_memory cannot be used"),
        ("cuda:0", {"cluster": {"workers": 2}}, "CUDA_VISIBLE_DEVICES"),
        ("CUDA", {}, "Invalid argument for `device`"),
        (0, {}, "Invalid argument for `device`"),
    ],
)
def test_what_no_machine_can_run_is_refused(shop, device, sections, message):
    edit(shop, train={"params": {"device": device}})
    with pytest.raises(ClickrankError, match=message):
        checked_config(edit(shop, **sections), trains_here=False)
