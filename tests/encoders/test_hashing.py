import pandas as pd
import pytest

import encoders


def test_loading_is_refused_if_pandas_hashes_differently(tmp_path, monkeypatch):
    path, rows = tmp_path / "encoder.npz", pd.DataFrame({"brand": ["a", "a", "a", "b"]})
    encoders.save(encoders.FrequencyEncoder().fit(rows), path)
    assert encoders.load(path).transform(rows[2:]).tolist() == [[0.75], [0.25]]

    hash_array = pd.util.hash_array
    monkeypatch.setattr(pd.util, "hash_array", lambda values, **_: hash_array(values))
    with pytest.raises(ValueError, match=f"pandas {pd.__version__} hashes text differently"):
        encoders.load(path)
