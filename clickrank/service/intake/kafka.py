"""Events and changes to items from a Kafka topic. See docs/kafka.md.

An offset is committed once its message is stored. The store also gets the offset, in the same
write, so a message that comes again after a kill or a rebalance is recognised.
"""

import json
import logging
import os
import threading
import time
from datetime import UTC, datetime
from functools import partial
from logging.handlers import RotatingFileHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from confluent_kafka import Consumer, KafkaError, KafkaException

from clickrank.events.vendors import from_message, in_call
from clickrank.service.deadline import UnavailableError
from clickrank.service.intake.events import EventIntake
from clickrank.service.recorder import Recorder
from clickrank.traffic.journal import LONG_TIMEOUT, Kept, StoreError
from clickrank.traffic.records import Reported
from clickrank.util.errors import ClickrankError

SETTINGS = "CLICKRANK_KAFKA_"
MAX_SET_ASIDE_BYTES = 64 << 20
STALLED_SECONDS = 60
"""Without a message stored, or a sign that none is waiting."""
_QUIET_SECONDS = 5
"""An error stands until it has not come again for so long."""
_BATCH = 200
_KEPT_SECONDS = 3_600
_RETRY_SECONDS = 1.0
_log = logging.getLogger("clickrank")


class Topic(NamedTuple):
    brokers: str
    name: str
    group: str

    @classmethod
    def of(cls, url: str, model: str) -> "Topic":
        parts = urlsplit(url)
        options = parse_qs(parts.query)
        if "@" in parts.netloc:
            raise ClickrankError(f"--events takes no password. Set {SETTINGS}SASL_PASSWORD.")
        name = parts.path.strip("/")
        if parts.scheme != "kafka" or not parts.netloc or not name or set(options) - {"group"}:
            raise ClickrankError(
                "--events must be like kafka://host:9092/topic, or …/topic?group=NAME."
            )
        return cls(parts.netloc, name, options.get("group", [f"clickrank-{model}"])[0])


class TopicReader:
    """A member of the consumer group. Workers and replicas share the topic's partitions."""

    def __init__(
        self, url: str, intake: EventIntake, recorder: Recorder, stopping: threading.Event
    ):
        settings = recorder.settings
        self._topic = topic = Topic.of(url, settings.name)
        self._intake = intake
        self._recorder = recorder
        self._metrics = recorder.metrics
        self._stopping = stopping
        self._action = f"kafka {topic.name}"
        self._progressed = time.monotonic()
        self._lag = 0
        self._is_refused = False
        """librdkafka says so only once, so only a message shows that it may read again."""
        self._failed = -float("inf")
        self._folder = settings.store_folder
        self._set_aside = RotatingFileHandler(
            self._folder / f"{settings.name}.set-aside.jsonl",
            maxBytes=MAX_SET_ASIDE_BYTES,
            backupCount=1,
            encoding="utf-8",
            delay=True,
        )
        given = {
            name.removeprefix(SETTINGS).lower().replace("_", "."): value
            for name, value in os.environ.items()
            if name.startswith(SETTINGS)
        }
        usual: dict[str, Any] = {"auto.offset.reset": "earliest"}
        if given.get("group.protocol", "").lower() != "consumer":  # with that, the broker sets it
            usual["session.timeout.ms"] = 10_000
        fixed = {
            "bootstrap.servers": topic.brokers,
            "group.id": topic.group,
            "enable.auto.commit": False,
            "statistics.interval.ms": 1_000,
            "stats_cb": self._note_statistics,
            "error_cb": self._note_error,
            "log_level": 0,  # /health and the callback tell of errors
        }
        try:
            self._consumer = Consumer(usual | given | fixed)
        except KafkaException as error:
            raise ClickrankError(f"{SETTINGS}…: {error.args[0].str()}") from None
        self._thread = threading.Thread(target=self._run, name="clickrank-kafka", daemon=True)

    def start(self) -> None:
        self._progressed = time.monotonic()
        self._thread.start()

    def close(self) -> None:
        self._thread.join(2 * LONG_TIMEOUT)

    @property
    def problem(self) -> str | None:
        """One that the reading thread cannot report, since it has ended or is stuck."""
        seconds = time.monotonic() - self._progressed
        if seconds <= STALLED_SECONDS:
            return None
        return f"Kafka, topic {self._topic.name}: the consumer has stalled for {seconds:.0f} s."

    def _run(self) -> None:
        self._consumer.subscribe([self._topic.name])
        while not self._stopping.is_set():
            try:
                self._read_batch()
            except KafkaException as error:
                self._note_error(error.args[0])
                self._stopping.wait(_RETRY_SECONDS)
        self._consumer.close()

    def _read_batch(self) -> None:
        messages = []
        for message in self._consumer.consume(_BATCH, 0.2):
            if error := message.error():
                self._note_error(error)
            else:
                messages.append(message)
        if not messages:
            return
        # The statistics come only between batches, and a batch may be stuck.
        self._metrics.lag.labels(self._topic.name).set(max(self._lag, len(messages)))
        if not self._stored(messages):
            return
        self._progressed = time.monotonic()
        self._is_refused = False
        try:
            self._consumer.commit(asynchronous=False)
        except KafkaException as error:  # after a rebalance, the store's offsets hold
            _log.warning("Kafka's offsets were not committed: %s", error.args[0].str())

    def _stored(self, messages: list[Any]) -> bool:
        """It tries until that succeeds, or until the service stops."""
        while True:
            try:
                self._take(self._unseen(messages))
                self._recorder.note(self._action, None)
                return True
            except (UnavailableError, StoreError) as error:
                self._recorder.note(self._action, f"Kafka's messages are waiting. {error}")
            if self._stopping.wait(_RETRY_SECONDS):
                return False

    def _take(self, messages: list[Any]) -> None:
        calls = []
        origins = []
        faults: dict[int, str] = {}
        for place, message in enumerate(messages):
            try:
                calls.append([] if message.value() is None else self._events(message))
            except (ValueError, RecursionError) as error:
                faults[place] = str(error)
                continue
            origins += [place] * len(calls[-1])
        try:
            rejected = self._intake.take(calls, partial(self._write, messages)).rejected
            faults |= {origins[each.index]: each.reason for each in rejected}
        except UnavailableError:
            raise
        except Exception as error:  # no message may stop the topic, so it is sought out
            if len(messages) > 1:
                for message in messages:
                    self._take([message])
                return
            faults[0] = str(error)
        # A tombstone has only a key, which does not say whether it is an item's or a visitor's.
        n_tombstones = sum(message.value() is None for message in messages)
        self._metrics.messages.labels("tombstone").inc(n_tombstones)
        self._metrics.messages.labels("accepted").inc(len(messages) - len(faults) - n_tombstones)
        for place, reason in faults.items():
            self._put_aside(messages[place], reason)

    def _events(self, message: Any) -> list[Any]:
        """An event without a time gets its message's, which is the same each time it comes."""
        match from_message(message.value()):
            case {"items": list(items), **others} if not others:
                return [item | {"event": "item"} if type(item) is dict else item for item in items]
            case body:
                events = in_call(body)
        if (milliseconds := message.timestamp()[1]) <= 0:
            return events
        sent = datetime.fromtimestamp(milliseconds / 1e3, UTC).isoformat()
        return [self._intake.with_time(event, sent) for event in events]

    def _write(self, messages: list[Any], record: Reported) -> None:
        latest: dict[int, tuple[int, int]] = {}
        for message in messages:
            _, sent = latest.get(message.partition(), (0, 0))
            latest[message.partition()] = message.offset(), max(sent, message.timestamp()[1])
        kept = [
            Kept(self._key(p), json.dumps(own).encode(), _KEPT_SECONDS) for p, own in latest.items()
        ]
        self._recorder.write_surely(record, kept, self._stopping)

    def _unseen(self, messages: list[Any]) -> list[Any]:
        """A topic that was made anew has low offsets again, but later times."""
        store = self._recorder.store()
        stored = {
            partition: json.loads(store.recall(self._key(partition), LONG_TIMEOUT) or "[-1, -1]")
            for partition in {message.partition() for message in messages}
        }
        return [
            message
            for message in messages
            if message.offset() > stored[message.partition()][0]
            or message.timestamp()[1] > stored[message.partition()][1]
        ]

    def _key(self, partition: int) -> bytes:
        return f"1 offset {self._topic.group} {self._topic.name} {partition}".encode()

    def _put_aside(self, message: Any, reason: str) -> None:
        self._metrics.messages.labels("set aside").inc()
        line = {
            "topic": self._topic.name,
            "partition": message.partition(),
            "offset": message.offset(),
            "reason": reason,
            "value": (message.value() or b"")[:100_000].decode(errors="backslashreplace"),
        }
        self._folder.mkdir(parents=True, exist_ok=True)
        self._set_aside.emit(logging.makeLogRecord({"msg": json.dumps(line)}))

    def _note_statistics(self, text: str) -> None:
        statistics = json.loads(text)
        partitions = statistics["topics"].get(self._topic.name, {}).get("partitions", {}).values()
        self._lag = sum(_lag_of(partition) for partition in partitions if partition["desired"])
        self._metrics.lag.labels(self._topic.name).set(self._lag)
        is_up = any(broker["state"] == "UP" for broker in statistics["brokers"].values())
        has_leader = any(partition["leader"] >= 0 for partition in partitions)
        # A member of a group with more members than partitions is steady, and has none of them.
        is_steady = statistics.get("cgrp", {}).get("join_state") == "steady"
        if not (is_up and has_leader and is_steady):
            return
        if not self._lag:
            self._progressed = time.monotonic()
        if not self._is_refused and time.monotonic() > self._failed + _QUIET_SECONDS:
            self._recorder.note(f"{self._action} broker", None)

    def _note_error(self, error: KafkaError) -> None:
        self._failed = time.monotonic()
        self._is_refused |= error.name().endswith("_AUTHORIZATION_FAILED")
        failure = f"Kafka, topic {self._topic.name}: {error.str()}"
        self._recorder.note(f"{self._action} broker", failure)


def _lag_of(partition: dict[str, Any]) -> int:
    """librdkafka gives none before the group's first commit. Then all its messages are waiting."""
    if partition["consumer_lag"] >= 0:
        return int(partition["consumer_lag"])
    read = max(partition["next_offset"], partition["lo_offset"], 0)
    return int(max(partition["hi_offset"] - read, 0))
