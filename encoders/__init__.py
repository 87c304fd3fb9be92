"""Ranking-aware scikit-learn transformers. See docs/encoders.md."""

from encoders.core.batch import Batch
from encoders.core.encoder import Encoder
from encoders.core.supervised import LeakWarning
from encoders.registry import *  # a new encoder is listed only there
