"""What `calibrate` found."""

from dataclasses import dataclass
from typing import NamedTuple

from clickrank.evaluation.calibration import Bin
from clickrank.io.artifact import Artifact
from clickrank.model.objective import Valuation


class TradeOff(NamedTuple):
    """NDCG@10 of the test queries at one weight."""

    weight: float
    by_grades: float
    by_value: float
    """Each gain is multiplied by its item's value."""


@dataclass(frozen=True)
class Calibrated(Artifact):
    valuation: Valuation
    top_events: int
    """In the lists that it was calibrated on."""
    bins: list[Bin]
    """Of the test queries."""
    trade_offs: list[TradeOff]
    warnings: list[str]
