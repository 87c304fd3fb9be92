"""The Helm chart, against a real Kubernetes API server. It has no node, so no pod runs."""

import subprocess
import sys

import httpx
import pytest
import yaml

from flows.cli.main import _command
from tests.helpers import ROOT, eventually, free_port

CHART = ROOT / "deployments" / "chart"
CONFIG = 'name = "My_shop"\n[data]\ninteractions = "s3://shop/traffic"\n'
VALUES = {
    "image": "clickrank:1",
    "registry": "s3://shop/models",
    "log": "s3://shop/traffic",
    "configs": {"My_shop": CONFIG},
    "secrets": {"CLICKRANK_TOKEN": "a: 'b'", "CLICKRANK_STORE": "redis://valkey:6379/0"},
    "env": {"AWS_REGION": "eu-west-1", "OMP_NUM_THREADS": 2},
    "service": {"flags": ["--explore", 0.1], "forwardedAllowIps": "*"},
}


def helm(*arguments, values=VALUES):
    command = ["helm", *map(str, arguments), "--values", "-"]
    return subprocess.run(command, input=yaml.dump(values), capture_output=True, text=True)


def rendered(**changes):
    done = helm("template", "ranking", CHART, values=VALUES | changes)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.safe_load_all(done.stdout)))


def pod_of(manifest):
    spec = manifest["spec"]
    return spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"]


@pytest.fixture
def kubernetes(tmp_path):
    """A client. The server's own kubeconfig is `config` in the same folder."""
    port, store, peers = free_port(), *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
    key, tokens = tmp_path / "key.pem", tmp_path / "tokens.csv"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    tokens.write_text("secret,admin,admin,system:masters\n")
    etcd = {"data-dir": tmp_path / "etcd", "listen-peer-urls": peers}
    etcd |= {"listen-client-urls": store, "advertise-client-urls": store}
    server = {"etcd-servers": store, "cert-dir": tmp_path, "token-auth-file": tokens}
    server |= {"bind-address": "127.0.0.1", "advertise-address": "127.0.0.1", "secure-port": port}
    server |= {"endpoint-reconciler-type": "none", "service-cluster-ip-range": "10.0.0.0/24"}
    server |= {"service-account-key-file": key, "service-account-signing-key-file": key}
    server |= {"service-account-issuer": "clickrank-tests"}
    url = f"https://127.0.0.1:{port}"
    cluster = {"server": url, "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "own", "cluster": cluster}],
        "users": [{"name": "own", "user": {"token": "secret"}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
        "current-context": "own",
    }
    (tmp_path / "config").write_text(yaml.dump(config))
    processes = [
        subprocess.Popen([name, *(f"--{k}={v}" for k, v in flags.items())], stderr=sys.stderr)
        for name, flags in {"etcd": etcd, "kube-apiserver": server}.items()
    ]
    options = {"headers": {"Authorization": "Bearer secret"}, "verify": False, "trust_env": False}
    try:
        with httpx.Client(base_url=url, timeout=30, **options) as client:
            eventually(lambda: client.get("/readyz").is_success)
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_it_passes_the_linter():
    done = helm("lint", "--strict", CHART)
    assert done.returncode == 0, done.stdout


def test_it_installs_and_its_pods_are_admitted_where_security_is_restricted(kubernetes, tmp_path):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {"metadata": {"name": "shop", "labels": labels}}
    kubernetes.post("/api/v1/namespaces", json=namespace).raise_for_status()
    place = "--kubeconfig", tmp_path / "config", "--namespace", "shop"
    done = helm("install", "ranking", CHART, *place)
    assert done.returncode == 0, done.stderr

    stored = kubernetes.get("/api/v1/namespaces/shop/configmaps/ranking").json()
    assert stored["data"] == {"My_shop.toml": CONFIG}
    workloads = [
        *kubernetes.get("/apis/apps/v1/namespaces/shop/deployments").json()["items"],
        *kubernetes.get("/apis/batch/v1/namespaces/shop/cronjobs").json()["items"],
    ]
    names = [workload["metadata"]["name"] for workload in workloads]
    assert names == ["ranking", "ranking-monitor-my-shop", "ranking-training-my-shop"]
    for name, workload in zip(names, workloads, strict=True):
        pod = {"metadata": {"name": name}, "spec": pod_of(workload)}
        reply = kubernetes.post("/api/v1/namespaces/shop/pods", json=pod)
        assert reply.is_success, reply.text
    budgets = kubernetes.get("/apis/policy/v1/namespaces/shop/poddisruptionbudgets").json()["items"]
    assert budgets[0]["spec"]["selector"] == workloads[0]["spec"]["selector"]


def test_each_pod_runs_a_command_that_clickrank_takes():
    commands = _command().commands
    given = {}
    for manifest in rendered():
        if manifest["kind"] in ("Deployment", "CronJob"):
            _, name, *flags = pod_of(manifest)["containers"][0]["args"]
            given[name] = commands[name].make_context(name, flags).params
    assert (given["api"]["log"], given["api"]["explore"]) == ("s3://shop/traffic", 0.1)
    assert list(given["api"]["model"]) == [given["monitor"]["model"]] == ["My_shop"]
    assert given["train"]["config"] == "/configs/My_shop.toml"


def test_a_secret_of_your_own_and_prefects_workers_take_the_place_of_the_charts():
    off = {"enabled": False}
    manifests = rendered(existingSecret="mine", secrets={}, training=off, monitor=off)
    kinds = {manifest["kind"]: manifest for manifest in manifests}
    assert not kinds.keys() & {"Secret", "CronJob"}
    container = pod_of(kinds["Deployment"])["containers"][0]
    assert container["envFrom"] == [{"secretRef": {"name": "mine"}}]


@pytest.mark.parametrize("key", ["image", "registry", "log", "secrets", "configs"])
def test_a_missing_value_is_named(key):
    done = helm("template", CHART, values={k: v for k, v in VALUES.items() if k != key})
    assert done.returncode and key in done.stderr.rpartition("):")[2]
