"""A visitor's arm of an A/B test, which the store remembers so that it lasts across a login.

A session keeps the arm of its first answer, and a user that of their first session.
"""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from clickrank.events.visitors import Visitor
from clickrank.experiments.design import Experiment
from clickrank.traffic.journal import LONG_TIMEOUT, Kept, StoreError
from clickrank.traffic.store import Store

FORMAT_VERSION = 1
SECONDS = {"session": 7 * 86_400, "user": 400 * 86_400}
"""For how long the store remembers each."""


def assigned_arm(
    experiment: Experiment, query: Mapping[str, Any], store: Store | None, remember: bool = True
) -> int | None:
    """None for a request that names no visitor. Without the store, a hash of the id decides."""
    visitor = experiment.visitor(query)
    if not visitor:
        return None
    drawn = experiment.arm_of(visitor)
    if not store:
        return drawn
    keys = _keys(experiment, visitor)
    try:
        stored = dict(zip(keys, store.firsts(list(keys.values())), strict=True))
    except StoreError:  # the request's other calls tell of that
        return drawn
    arm = stored.get("session") or stored.get("user") or b"%d" % drawn
    new = [Kept(key, arm, SECONDS[role]) for role, key in keys.items() if not stored[role]]
    if new and remember:
        with suppress(StoreError):
            store.keep_firsts(new)
    return int(arm)


def note_logins(experiment: Experiment, visitors: Iterable[Visitor], store: Store) -> None:
    """An event may be the first to name a session's user. Raises StoreError."""
    logins = [_keys(experiment, visitor) for visitor in visitors if all(visitor)]
    if not logins:
        return
    arms = store.firsts([keys["session"] for keys in logins], LONG_TIMEOUT)
    pairs = zip(logins, arms, strict=True)
    if new := [Kept(keys["user"], arm, SECONDS["user"]) for keys, arm in pairs if arm]:
        store.keep_firsts(new, LONG_TIMEOUT)


def _keys(experiment: Experiment, visitor: Visitor) -> dict[str, bytes]:
    """By role. They are hashes, so that the store holds no id here."""
    keys = {}
    for role, id in visitor._asdict().items():
        if id:
            digest = hashlib.sha256(f"{experiment.id} {role} {id}".encode()).digest()
            keys[role] = b"%d arm " % FORMAT_VERSION + digest[:12]
    return keys
