import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing

import encoders
from tests.encoders.cases import DATA, sample

BRANDS = sample(0)[0][["brand"]].dropna()


def column(*values):
    return pd.DataFrame({"id": pd.Series(values, dtype=object)})


def test_one_hot_and_ordinal_agree_with_scikit_learn():
    theirs = preprocessing.OneHotEncoder().fit_transform(BRANDS)
    assert (encoders.OneHotEncoder().fit_transform(BRANDS) != theirs).nnz == 0
    ordinal = encoders.OrdinalEncoder()
    assert_array_equal(
        ordinal.fit_transform(BRANDS), preprocessing.OrdinalEncoder().fit_transform(BRANDS)
    )
    assert np.isnan(ordinal.transform(pd.DataFrame({"brand": ["unseen"]}))).all()


def test_frequency_is_the_share_of_rows():
    shares = BRANDS["brand"].map(BRANDS["brand"].value_counts(normalize=True))
    assert_allclose(encoders.FrequencyEncoder().fit_transform(BRANDS).ravel(), shares)


@pytest.mark.parametrize("seven", [7, "7", 7.0])
def test_an_id_is_one_level_whatever_its_type(seven):
    encoder = encoders.FrequencyEncoder().fit(pd.DataFrame({"id": [seven]}))
    assert encoder.transform(column(7, "7", 7.0, "007")).ravel().tolist() == [1, 1, 1, 0]


def test_odd_names_do_not_collide():
    frame = pd.DataFrame({"a_b": ["c", "[<é"], "a": ["b_c", "(missing)"]}).reindex(range(3))
    encoder = encoders.OneHotEncoder().fit(frame)
    assert len(set(encoder.get_feature_names_out())) == 6


def test_a_cross_keeps_different_pairs_apart():
    frame = pd.DataFrame({"a": ["x × y", "x", None, "(missing)"], "b": ["z", "y × z", "z", "z"]})
    assert encoders.CrossEncoder().fit_transform(frame)["a_x_b"].nunique() == 4


def test_rare_and_unseen_levels_join_the_pool():
    encoder = encoders.RareMergeEncoder(min_count=2).fit(column("a", "a", "b"))
    assert encoder.transform(column("a", "b", "new"))["id_merged"].tolist() == [
        "a",
        "(rare)",
        "(rare)",
    ]


def test_list_slots_keep_the_order():
    slots = encoders.ListSlotsEncoder(2, numbers=True).fit_transform(column([3, 1, 2], [5], None))
    assert_array_equal(slots, [[3, 1], [5, np.nan], [np.nan, np.nan]])


def test_lookup_joins_by_exact_key():
    encoder = encoders.LookupEncoder(DATA / "brands.csv", ["lat"], ["country"], on=["brand"])
    joined = encoder.fit_transform(column(7, "007", "new"))
    assert joined["id_country"].fillna("").tolist() == ["NA", "GB", ""]
    assert_array_equal(joined["id_lat"], [-22.57, 51.51, np.nan])


def test_lookup_finds_the_nearest_place_on_earth():
    from sklearn.metrics.pairwise import haversine_distances

    encoder = encoders.LookupEncoder(DATA / "brands.csv", [], ["country"], match="nearest_on_earth")
    country, km = encoder.fit_transform(pd.DataFrame({"lat": [45.76], "lon": [4.84]})).iloc[0]
    angle = haversine_distances(np.radians([[45.76, 4.84], [48.86, 2.35]]))[0, 1]
    assert (country, km) == ("FR", pytest.approx(angle * 6371, rel=1e-4))


def test_lookup_refuses_repeated_keys(tmp_path):
    (tmp_path / "table.csv").write_text("id,n\na,1\nb,2\nb,3\n")
    with pytest.raises(ValueError, match="key 'b' more than once"):
        encoders.LookupEncoder(tmp_path / "table.csv", ["n"]).fit(column("a"))
