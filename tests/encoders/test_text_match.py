import math
import unicodedata

import numpy as np
import pandas as pd
import pytest

import encoders
from encoders.columns.terms import split_terms
from encoders.text import text_match
from tests.encoders.cases import sample


def measured(query, titles, **others):
    rows = pd.DataFrame({"q": query, "t": titles, **others})
    found = encoders.TextMatchEncoder().set_output(transform="pandas").fit_transform(rows)
    return found.rename(columns=lambda name: name.removeprefix("q_t_match_"))


@pytest.mark.parametrize(
    "spellings",
    [
        ["3/4in", "3/4 in.", '3/4"', "¾ inch", "3/4-Inches", "3/4”"],
        ["1 1/2 ft", "1-1/2'", "1½ feet"],
        ["12x12", "12 X 12", "12×12", "１２ｘ１２"],  # noqa: RUF001
        ["2 in x 4 in", '2"x4"', "2inchx4inch"],
        ["1,5 l", "1.5 Litres"],
        ["12,000 BTU", "12000btu"],
        ["Crème BRÛLÉE", "creme brulee", unicodedata.normalize("NFD", "crème brûlée")],
        ["Straße", "STRASSE"],
        ["ｶﾞｽ", "ガス"],
    ],
    ids=lambda spellings: spellings[0],
)
def test_spellings_of_one_thing_give_the_same_terms(spellings):
    assert len({tuple(split_terms(text)) for text in spellings}) == 1


@pytest.mark.parametrize(
    ("query", "right", "wrong"),
    [
        ("refridgerator", "Steel Refrigerator", "Steel Radiator"),
        ("batteries", "AA Battery", "AA Charger"),
        ("deckover", "Deck Over Paint", "Wall Paint"),
        ("pipe 3/4in", "3/4 in. Pipe", "3/8 in. Pipe"),
        ("1000 lumen", "1000 Lumen Lamp", "10000 Lumen Lamp"),
        ("ランニングシューズ", "軽量ランニング用シューズ", "軽量キャンプ用テント"),
        ("鞋", "男士运动鞋", "男士运动裤"),
        ("รองเท้าวิ่ง", "ขายรองเท้าสำหรับวิ่งสีแดง", "ขายกระเป๋าสีแดง"),
        ("운동화", "가벼운 운동화를", "가벼운 가방을"),
    ],
)
def test_the_right_item_matches_better(query, right, wrong):
    found = measured(query, [right, wrong])[["cosine", "bm25", "covered", "cosine_over_mean"]]
    assert (found.loc[0] > found.loc[1]).all()


def test_numbers_units_phrases_and_the_head():
    found = measured("phone 6in", ["6 in. Phone", "Phone 6 in. Case", "Case for 6 ft Phone", None])
    assert found["numbers"].tolist() == [1, 1, 1, 0]
    assert found["units"].tolist() == [1, 1, 0, 0]
    assert found["phrase"].tolist() == [0.5, 1, 0, 0]
    assert found["head"].tolist() == [1, 0, 0, 0]
    assert found["main"].tolist() == pytest.approx([1, 1, 0, 0])
    assert found["share"].tolist() == [1, 0.75, 0.4, 0]
    assert measured("phone 6", ["phone", "6"])["last_word"].tolist() == [1, 0]
    assert measured("phone", ["6 in. Phone"])[["numbers", "units"]].isna().all(axis=None)


def test_words_may_be_spread_over_columns_and_lie_deep_in_a_long_text():
    found = measured("oak desk", ["Desk", "Desk"], about=["lorem " * 700 + "oak", "lorem"])
    assert found["q_match_covered"][0] == pytest.approx(1)
    assert found["q_match_covered"][1] == found["covered"][1] < 1


def test_it_agrees_with_naive_loops_however_the_rows_are_divided(monkeypatch):
    monkeypatch.setattr(text_match, "_TEXTS_PER_PASS", 7)
    frame, extras = sample(0)
    rows = frame[["keywords", "title"]].fillna("").replace({"é": "e"}, regex=True)
    rows["keywords"] = rows["keywords"].replace({"shoes": "shoe", "tent": "tents"}, regex=True)
    encoder = encoders.TextMatchEncoder().set_output(transform="pandas")
    found = encoder.fit_transform(rows, groups=extras["groups"])
    found.columns = found.columns.str.removeprefix("keywords_title_match_")

    def grams(word):
        return {word} if word.isdigit() else {f" {word} "[i : i + 3] for i in range(len(word))}

    def dice(a, b):
        value = 2 * len(a & b) / (len(a) + len(b))
        return value if value > 0.3 else 0

    def idf(gram):
        having = sum(any(gram in word for word in title) for title in titles)
        return math.log((len(titles) + 1) / (having + 1)) + 1

    titles = [[grams(word) for word in title.split()] for title in rows["title"]]
    average = np.mean([len(title) for title in titles])
    for row, title in enumerate(titles):
        if not (asked := [grams(word) for word in rows["keywords"][row].split()]):
            assert found.loc[row].isna().all()
            continue
        weights = [np.mean([idf(gram) for gram in word]) for word in asked]
        alike = [[dice(word, other) for other in title] for word in asked]
        counts = np.array([sum(values) for values in alike])
        bm25 = counts * 2.2 / (counts + 1.2 * (0.25 + 0.75 * len(title) / average))
        each = [(idf(g), sum(g in other for other in title)) for word in asked for g in word]
        norms = math.sqrt(sum(w * w for w, _ in each) * max(sum(map(len, title)), 1))
        assert found.loc[row, ["covered", "bm25", "cosine"]].tolist() == pytest.approx(
            [
                np.average([max(values, default=0) for values in alike], weights=weights),
                np.average(bm25, weights=weights),
                sum(weight * math.sqrt(count) for weight, count in each) / norms,
            ]
        )
    means = found["bm25"].groupby(extras["groups"]).transform("mean")
    np.testing.assert_allclose(found["bm25_over_mean"], found["bm25"] - means, atol=1e-7)


def test_the_keys_that_saved_encoders_hold_stay_the_same():
    encoder = encoders.TextMatchEncoder().fit(pd.DataFrame({"q": ["a"], "t": ["A 7"]}))
    assert encoder.state_["keys"].tolist() == [8709596, 3938404994]
