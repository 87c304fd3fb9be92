"""Which version of a model is current, and which is watched against which. See docs/bundle.md."""

from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime, BaseModel, Field

FORMAT_VERSION = 2
WATCH = "watch"
TRUST_AFTER = timedelta(days=7)
_LAPSES_AFTER = TRUST_AFTER + timedelta(days=1)
_FULL_TURN = timedelta(hours=12)
_MAX_TURNS = 200


class Turn(BaseModel):
    """One version's time as the challenger."""

    version: int
    started: AwareDatetime


class Watch(BaseModel):
    """New versions, one after another, against the last trusted one."""

    trusted: int
    turns: list[Turn] = Field(min_length=1)
    share: float = Field(gt=0, le=1)
    """Of the visitors."""

    @property
    def id(self) -> str:
        return f"{WATCH}-{self.started:%Y%m%d-%H%M%S-%f}"

    @property
    def started(self) -> datetime:
        return self.turns[0].started

    @property
    def challenger(self) -> int:
        return self.turns[-1].version

    @property
    def has_lapsed(self) -> bool:
        """A monitor would have ended it by now. Without one, an old version must not stay on."""
        return datetime.now(UTC) - self.started > _LAPSES_AFTER

    def with_turn(self, turn: Turn, share: float) -> "Watch":
        turns = [self.turns[0], *self.turns[1:][-_MAX_TURNS:], turn]
        return Watch(trusted=self.trusted, turns=turns, share=share)

    def proven(self, now: datetime) -> list[int]:
        """The challengers, the best proven first: the newest with a full turn, or the longest."""
        ends = [*(turn.started for turn in self.turns[1:]), now]
        merits = [
            (min(end - turn.started, _FULL_TURN), turn.started, turn.version)
            for turn, end in zip(self.turns, ends, strict=True)
        ]
        return [version for _, _, version in sorted(merits, reverse=True)]


class Pointer(BaseModel):
    """It is replaced as a whole, so a promotion and its watch begin together."""

    format_version: int = FORMAT_VERSION
    history: list[int] = []
    """The versions that were made current, in order. The last one is."""
    highest_promoted: int = 0
    watch: Watch | None = None
    taken_back: str | None = None
    """Why the monitor took a version back. While this stands, new versions are on probation."""

    @property
    def current(self) -> int | None:
        return self.history[-1] if self.history else None

    @property
    def is_on_probation(self) -> bool:
        """Whether the challenger serves only the watched visitors."""
        return bool(self.watch and self.watch.challenger != self.current)

    @property
    def roles(self) -> dict[int, str]:
        """By version, for people."""
        watch = self.watch
        roles = {watch.trusted: "trusted", watch.challenger: "on probation"} if watch else {}
        return roles | ({self.current: "current"} if self.current else {})

    @property
    def needed(self) -> set[int]:
        """The current version, a rollback's, and those that the watch ranks with or may trust."""
        if not (watch := self.watch):
            return set(self.history[-2:])
        heir = watch.proven(datetime.now(UTC))[0]
        return {*self.history[-2:], watch.trusted, watch.challenger, heir}

    def make_current(self, version: int) -> None:
        self.history = [*(number for number in self.history if number != version), version]
        self.highest_promoted = max(self.highest_promoted, version)
        self.taken_back = None
