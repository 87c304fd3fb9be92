"""What the product tells its user without stopping: a warning or a finding."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Programs compare the code and the subject. Only people read the sentence."""

    code: str
    """The kind, such as "unknown_field"."""
    sentence: str
    subject: str = ""
    """What it is about, such as a column's name."""

    def __str__(self) -> str:
        return self.sentence
