"""Ranking-aware scikit-learn transformers. See docs/encoders.md."""

from encoders.base.encoder import Encoder
from encoders.columns.batch import Batch
from encoders.registry import *  # a new encoder is listed only there
from encoders.supervised.base import LeakWarning
