"""The users who were erased, in a file beside the service's log. See docs/bundle.md."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from clickrank.config.traffic import ERASURES, is_traffic
from clickrank.io.growing import as_object
from clickrank.io.remote import explained, locate
from clickrank.util.errors import ClickrankError

FORMAT_VERSION = 1


class ErasedUser(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    key: str
    """The hash of the id, in hexadecimal."""
    time: float
    """What the user did afterwards counts as usual."""
    column: str | None = None
    """None stands for the model's user column."""

    @classmethod
    def of(cls, key: int, time: float, column: str | None = None) -> "ErasedUser":
        return cls(key=f"{key:016x}", time=time, column=column)

    @property
    def number(self) -> int:
        return int(self.key, 16)


def add_erasures(folder: str | Path, users: Iterable[ErasedUser]) -> None:
    """Once it returns, they outlive a power cut. Any number of processes may call it at once."""
    lines = [user.model_dump_json().encode() for user in users]
    if not lines:
        return
    Path(folder).mkdir(parents=True, exist_ok=True)
    with (Path(folder) / ERASURES).open("ab", buffering=0) as file:
        # The first line end parts them from a line that a full disk has cut off.
        data = b"\n".join([b"", *lines, b""])
        if file.write(data) != len(data):
            raise OSError("The disk is full")
        os.fsync(file.fileno())


def read_erasures(folder: str | Path) -> list[ErasedUser]:
    """A line that is cut off is of a call that failed, and is passed over."""
    url = f"{folder}/{ERASURES}"
    filesystem, path = locate(url)
    with explained("read", url):
        if not filesystem.isfile(path):
            return []
        lines = filesystem.cat_file(path).decode("utf-8-sig", "replace").encode().splitlines()
    users = []
    for number, line in enumerate(lines, 1):
        if as_object(line):
            try:
                users.append(ErasedUser.model_validate_json(line))
            except ValidationError:
                raise ClickrankError(
                    f"{url}, line {number} is damaged, or of a newer clickrank. It names an erased "
                    "user, so it cannot be passed over."
                ) from None
    return users


def erasures_beside(files: Iterable[str]) -> list[ErasedUser]:
    """Of each folder that holds one of the service's files."""
    folders = {url.rpartition("/")[0] or "." for url in files if is_traffic(url)}
    found = {user for folder in folders for user in read_erasures(folder)}
    return sorted(found, key=lambda user: (user.time, user.key, user.column or ""))


def latest_by_key(users: Iterable[ErasedUser]) -> dict[int, float]:
    return {user.number: user.time for user in sorted(users, key=lambda user: user.time)}
