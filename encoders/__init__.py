"""Ranking-aware scikit-learn transformers. See docs/encoders.md."""

from encoders.core.batch import Batch
from encoders.core.encoder import Encoder
from encoders.core.supervised import LeakWarning
from encoders.frequency import FrequencyEncoder
from encoders.number import NumberEncoder
from encoders.one_hot import OneHotEncoder
from encoders.registry import load, save
from encoders.target import TargetEncoder

__all__ = [
    "Batch",
    "Encoder",
    "FrequencyEncoder",
    "LeakWarning",
    "NumberEncoder",
    "OneHotEncoder",
    "TargetEncoder",
    "load",
    "save",
]
