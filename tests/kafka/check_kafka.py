"""The service on a real broker. `make kafka-check` fetches its jars and runs this."""

import json
import os
import signal
import subprocess
import threading
import time
import uuid
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AclBinding, AdminClient, NewTopic

from benchmarks.analytics import Step, enriched_line, ga4, segment, snowplow
from clickrank.traffic.log import read_log
from clickrank.traffic.store import decoded, open_store
from flows.cli.main import main
from tests.clickrank.service import shops
from tests.clickrank.service.servers import in_process, metrics, posted, serving
from tests.helpers import eventually, free_port

PASSWORD = "s3cret-word"


class Broker:
    """One node on loopback, with a plain port and one that takes SASL over TLS."""

    def __init__(self, folder):
        plain, secure, controller = (f"127.0.0.1:{free_port()}" for _ in range(3))
        self.plain, self.secure, self.certificate = plain, secure, folder / "broker.pem"
        store = ["-keystore", folder / "keys.p12", "-storepass", PASSWORD, "-alias", "broker"]
        made = ["-genkeypair", "-keyalg", "RSA", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1"]
        for arguments in (made, ["-exportcert", "-rfc", "-file", self.certificate]):
            subprocess.run(["keytool", *arguments, *store], check=True, capture_output=True)
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        protocols = "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://{plain},SASL_SSL://{secure},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{plain},SASL_SSL://{secure}",
            "listener.security.protocol.map": protocols,
            "controller.listener.names": "CONTROLLER",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{login} user_shop="{PASSWORD}";',
            "ssl.keystore.location": folder / "keys.p12",
            "ssl.keystore.password": PASSWORD,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            "log.dirs": folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1_000,
        }
        path = folder / "server.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        java = ["java", "-Xmx512m", "-cp", f"{Path(os.environ['KAFKA_JARS']).absolute()}/*"]
        storage = ["kafka.tools.StorageTool", "format", "-t", "Y2xpY2tyYW5rLWNoZWNrcw", "-c", path]
        subprocess.run([*java, *storage], check=True, capture_output=True, cwd=folder)
        self.process = subprocess.Popen(
            [*java, "kafka.Kafka", path], stdout=subprocess.DEVNULL, cwd=folder
        )
        self.client = {"bootstrap.servers": plain, "log_level": 0}

    def new_topic(self):
        admin, name = AdminClient(self.client), f"events-{uuid.uuid4().hex[:8]}"
        admin.create_topics([NewTopic(name, 4)], request_timeout=120)[name].result()
        return name

    def send(self, topic, values):
        producer = Producer(self.client)
        for number, value in enumerate(values):
            producer.produce(
                topic,
                value if isinstance(value, bytes) else json.dumps(value),
                partition=number % 4,
            )
        assert producer.flush(60) == 0


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    yield (started := Broker(tmp_path_factory.mktemp("kafka")))
    started.process.kill()
    started.process.wait()


@pytest.fixture
def work(tmp_path, tmp_path_factory):
    shops.registry_in(tmp_path, tmp_path_factory.mktemp, has_activity=True)
    return tmp_path / "work"


def clicks(start, end):
    return [{"user_id": f"u{n}", "item_id": "00001", "event": "click"} for n in range(start, end)]


def users_in(records):
    return Counter(e["user_id"] for r in records if r.type == "events" for e in r.events)


def stored(work):
    store = open_store(None, work / "store", "shop")
    found = users_in(map(decoded, store.read(0, 10**6, 5)))
    store.close()
    return found


def test_every_format_arrives_and_a_bad_message_is_set_aside(broker, work):
    topic = broker.new_topic()

    def click(user):
        return Step("click", pd.Timestamp.now("UTC"), user, 1, "", ["00002"], 1)

    vendors = [
        *ga4(click("a")),
        *segment(click("b")),
        enriched_line(snowplow(click("c"))[0]).encode(),
    ]
    change = {"items": [{"id": shops.ITEMS[0], "in_stock": 0}]}
    bad = [b"\xff{cut", {"user_id": "no item", "event": "click"}]
    broker.send(topic, [*vendors, {"events": clicks(0, 2)}, change, *bad])
    with in_process(work, log=str(work / "log"), topics=[f"kafka://{broker.plain}/{topic}"]) as api:
        eventually(lambda: metrics(api).get(("clickrank_kafka_messages_total", "accepted")) == 5)
        eventually(lambda: metrics(api).get(("clickrank_kafka_messages_total", "set aside")) == 2)
        eventually(lambda: metrics(api).get(("clickrank_kafka_lag", topic)) == 0)
        hide = [{"action": "hide", "items": {"in_stock": 0}}]
        answer = posted(api, "/rank", query=shops.QUERY, items=shops.ITEMS, rules=hide)
        assert sorted(shops.ids(answer)) == shops.ITEMS[1:]
        assert api.get("/health").json()["status"] == "ok"
    assert set(users_in(read_log(work / "log"))) == {"a", "b", "c", "u0", "u1"}
    lines = (work / "store" / "shop.set-aside.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["reason"][:9] for line in lines) == ["It has no", "It is nei"]


def test_the_new_group_protocol_a_tombstone_and_a_registrys_framing(broker, work, monkeypatch):
    monkeypatch.setenv("CLICKRANK_KAFKA_GROUP_PROTOCOL", "consumer")
    topic, frame = broker.new_topic(), b"\0\0\0\0\7"
    broker.send(topic, [frame + json.dumps(clicks(0, 1)[0]).encode(), frame + b"\x04u1\x0a00001"])
    (producer := Producer(broker.client)).produce(topic, None, key="u0")
    producer.flush(60)
    with in_process(work, topics=[f"kafka://{broker.plain}/{topic}?group={topic}"]) as api:

        def outcomes():
            counted = metrics(api).items()
            return {key[1]: n for key, n in counted if key[0] == "clickrank_kafka_messages_total"}

        eventually(lambda: sum(outcomes().values()) == 3)
        assert (outcomes()["accepted"], outcomes()["tombstone"]) == (1, 1)
    assert stored(work) == {"u0": 1}
    assert "Avro or Protobuf" in (work / "store" / "shop.set-aside.jsonl").read_text()


def test_a_kill_and_a_rebalance_lose_and_double_nothing(broker, work, monkeypatch):
    monkeypatch.setenv("CLICKRANK_KAFKA_SESSION_TIMEOUT_MS", "3000")
    monkeypatch.setenv("CLICKRANK_KAFKA_HEARTBEAT_INTERVAL_MS", "500")
    topic = broker.new_topic()
    flags = ["--model", "shop", "--workdir", work, "--log", work / "log"]
    flags += ["--events", f"kafka://{broker.plain}/{topic}?group={topic}"]
    broker.send(topic, clicks(0, 3_000))
    with serving(*flags) as first, serving(*flags):
        broker.send(topic, clicks(3_000, 30_000))
        first.server.send_signal(signal.SIGKILL)
        eventually(lambda: len(stored(work)) == 30_000)

    # As if no commit had got through.
    consumer = Consumer(broker.client | {"group.id": topic})
    offsets = [TopicPartition(topic, number, 0) for number in range(4)]
    consumer.commit(offsets=offsets, asynchronous=False)
    consumer.close()
    broker.send(topic, clicks(30_000, 30_004))
    with serving(*flags):
        eventually(lambda: len(stored(work)) == 30_004)
    assert set(stored(work).values()) == {1}
    assert len(users_in(r for r in read_log(work / "log") if hasattr(r, "type"))) == 30_004


def log_in(broker, monkeypatch, password=PASSWORD):
    settings = {"SECURITY_PROTOCOL": "SASL_SSL", "SSL_CA_LOCATION": str(broker.certificate)}
    settings |= {"SASL_MECHANISM": "PLAIN", "SASL_USERNAME": "shop", "SASL_PASSWORD": password}
    for name, value in settings.items():
        monkeypatch.setenv(f"CLICKRANK_KAFKA_{name}", value)


@pytest.mark.parametrize(
    ("resource", "allowed"),
    [("TOPIC", "DESCRIBE"), ("TOPIC", "ALTER_CONFIGS"), ("GROUP", "DELETE")],
)
def test_refused_permissions_show_until_they_are_given(
    broker, work, monkeypatch, resource, allowed
):
    """Once a resource has one rule, all else is refused."""
    topic = broker.new_topic()
    broker.send(topic, clicks(0, 3))
    admin = AdminClient(broker.client)

    def allow(operation):
        rule = AclBinding(resource, topic, "LITERAL", "User:shop", "*", operation, "ALLOW")
        admin.create_acls([rule])[rule].result()

    allow(allowed)
    log_in(broker, monkeypatch)
    monkeypatch.setenv("CLICKRANK_KAFKA_TOPIC_METADATA_REFRESH_INTERVAL_MS", "2000")
    with in_process(work, topics=[f"kafka://{broker.secure}/{topic}?group={topic}"]) as api:
        eventually(lambda: api.get("/health").json()["problem"])
        for _ in range(8):
            time.sleep(1)
            assert "authorization failed" in api.get("/health").json()["problem"].lower()
        allow("READ")
        eventually(lambda: len(stored(work)) == 3)
        eventually(lambda: api.get("/health").json()["status"] == "ok")


def test_a_stalled_consumer_shows_in_health_and_in_the_lag(broker, work, monkeypatch):
    monkeypatch.setattr("clickrank.service.intake.kafka.STALLED_SECONDS", 4)
    topic = broker.new_topic()
    with in_process(work, topics=[f"kafka://{broker.plain}/{topic}?group={topic}"]) as api:
        broker.send(topic, clicks(0, 3))
        eventually(lambda: len(stored(work)) == 3)
        time.sleep(6)
        assert api.get("/health").json()["status"] == "ok"  # an idle topic is no stall
        stuck, take = threading.Event(), api.service.events.take
        api.service.events.take = lambda *arguments: stuck.wait() and take(*arguments)
        broker.send(topic, clicks(3, 8))
        assert "stalled" in eventually(lambda: api.get("/health").json()["problem"])
        assert metrics(api)["clickrank_kafka_lag", topic] > 0
        stuck.set()
        eventually(lambda: len(stored(work)) == 8)
        eventually(lambda: api.get("/health").json()["status"] == "ok")


@pytest.mark.parametrize("password", [PASSWORD, "wrong-word"])
def test_sasl_and_tls_come_from_the_environment(broker, work, monkeypatch, password):
    topic = broker.new_topic()
    broker.send(topic, clicks(0, 3))
    log_in(broker, monkeypatch, password)
    with in_process(work, topics=[f"kafka://{broker.secure}/{topic}?group={topic}"]) as api:
        if password == PASSWORD:
            eventually(lambda: len(stored(work)) == 3)
        else:
            problem = eventually(lambda: api.get("/health").json()["problem"])
            assert "Kafka" in problem
            assert password not in problem
            assert posted(api, "/rank", query=shops.QUERY, items=shops.ITEMS)["items"]


@pytest.mark.parametrize("url", ["kafka://127.0.0.1:1", "kafka://me:word@127.0.0.1:1/a", "a"])
def test_a_bad_address_is_refused(url, capsys):
    assert main(["api", "--model=shop", f"--events={url}"]) == 1
    assert "--events" in capsys.readouterr().err
