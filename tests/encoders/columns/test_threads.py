import numpy as np
import pandas as pd

from encoders import TargetEncoder
from encoders.base import encoder


def test_columns_encoded_at_once_equal_those_encoded_alone(monkeypatch):
    monkeypatch.setattr(encoder, "_MANY_ROWS", 0)
    monkeypatch.setattr(encoder.pa, "cpu_count", lambda: 3)
    random = np.random.default_rng(0)
    X = pd.DataFrame({f"of_{n}": random.integers(n, size=9_000) for n in (3, 9_000, 50, 700)})
    y = random.random(len(X))
    alone = [TargetEncoder(noise=0.1).fit_transform(X[[name]], y) for name in X]
    np.testing.assert_array_equal(TargetEncoder(noise=0.1).fit_transform(X, y), np.hstack(alone))
