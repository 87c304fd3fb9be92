"""What queries teach each other, from logs that are small enough to work out."""

import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickrank import ClickrankError, Ranker
from clickrank.export.synonyms import write_synonyms
from clickrank.retrieval.lessons import EVIDENCE, Lessons, as_words
from clickrank.retrieval.words import WordIndex, Words
from clickrank.rules.conditions import token_of
from clickrank.simulation.keywords import mistyped
from clickrank.util.names import plain_text
from tests.encoders.embedding_helpers import MINILM, minilm
from tests.helpers import edit, pipeline, project

ROLES = {"search": "search", "query": "words", "item": "item", "label": "grade"}
OTHERS = [f"other {letter}" for letter in "abcdefghi"]
RANDOM = np.random.default_rng(0)
NAMES = ["".join(RANDOM.choice(list("abcdefghijklmnoprstuw"), 8)) for _ in range(150)]


def log_of(searches):
    """Each is a visitor, a query and the chosen items. Some other searches come with them."""
    usual = [(f"usual {n}", "everything", [OTHERS[n % 3]]) for n in range(60)]
    rows = [
        (number, user, words, item, int(item in chosen), number % 7)
        for number, (user, words, chosen) in enumerate([*searches, *usual])
        for item in dict.fromkeys([*chosen, *OTHERS])
    ]
    return pd.DataFrame(rows, columns=["search", "user", "words", "item", "grade", "length"])


def thrice(words, item):
    return [(f"{item} {n}", words, [item]) for n in range(3)]


def ranker_of(folder, rows, roles=ROLES | {"user": "user"}, **sections):
    config = edit(project(folder, rows, roles, **sections), train={"refit": True, "rounds": 5})
    with pipeline(config) as stages:
        stages.fit()
        return Ranker.load_for_batches(stages.publish().path)


def found(ranker, words):
    frame = pd.DataFrame([{"words": words, "user": "new", "item": None, "length": None}])
    return sorted(ranker.rank(frame, add=10)["item"])


@pytest.mark.parametrize("is_pooled", [False, True])
def test_it_takes_three_visitors_who_are_no_bots_to_teach_an_item(tmp_path, is_pooled):
    searches = [
        *thrice("rucksack", "backpack"),
        *thrice("private", "ring")[:2],
        *[("one", "keen", ["tent"])] * 10,
        *[(None, "anonymous", ["lamp"])] * 10,
        *[(f"bot {n}", "crawled", ["page", *OTHERS]) for n in range(3)],
        *[(f"u{n}", f"filler {n}", [OTHERS[0]]) for n in range(40)],
    ]
    labels = {"pool": is_pooled, "method": "strongest"}
    ranker = ranker_of(tmp_path, log_of(searches), labels=labels)
    assert found(ranker, "Rucksak") == ["backpack"]
    assert sorted(ranker.bundle.taught.lessons.queries["text"].to_pylist()) == [
        "everything",
        "rucksack",
    ]


def test_in_a_log_without_visitors_one_choice_teaches(tmp_path):
    rows = log_of([(None, "rucksack", ["backpack"])]).drop(columns="user")
    assert found(ranker_of(tmp_path, rows, ROLES), "rucksak") == ["backpack"]


def test_a_number_is_never_a_typo(tmp_path):
    sizes = {f"boot {size}": f"Winter boots, size {size}" for size in (41, 42, 43)}
    pd.DataFrame({"item": sizes.keys(), "title": sizes.values()}).to_csv(
        tmp_path / "items.csv", index=False
    )
    searches = [*thrice("boots size 42", "boot 42"), *thrice("boots size 43", "boot 43")]
    searches += thrice("winter boots", "boot 43")
    ranker = ranker_of(tmp_path, log_of(searches), data={"items": "items.csv"})
    assert found(ranker, "bots size 42") == ["boot 42"]
    assert found(ranker, "winter boots 41") == ["boot 41"]
    assert found(ranker, "boots size 44") == found(ranker, "winter boots 44") == []


def test_a_word_of_the_catalog_or_of_the_log_is_no_typo(tmp_path):
    titles = {"a": "Boots", "b": "Books", "c": "Books", "d": "Car trailers", "e": "Sneakers"}
    pd.DataFrame({"item": titles.keys(), "title": titles.values()}).to_csv(
        tmp_path / "items.csv", index=False
    )
    roles = ROLES | {"user": "user", "ignore": ["title"]}  # which keeps it from the features alone
    ranker = ranker_of(
        tmp_path, log_of(thrice("trainers", "e")), roles, data={"items": "items.csv"}
    )
    assert found(ranker, "boots") == ["a"]
    assert found(ranker, "boks") == ["b", "c"]
    assert found(ranker, "trainers") == ["e"]


def test_visitors_who_give_up_and_go_on_to_what_is_popular_teach_nothing(tmp_path):
    searches = []
    for number in range(90):
        user, then = f"u{number}", ["popular", "popular", "less so"][number // 15 % 3]
        searches += [(user, f"hopeless {NAMES[number % 15]}", []), (user, then, [then])]
    for number in range(3):
        searches += [(f"c{number}", "couch, big", []), (f"c{number}", "sofa => #1", ["sofa"])]
    rows = log_of(searches).eval("time = 1_735_689_600 + search * 10")
    ranker = ranker_of(tmp_path, rows, ROLES | {"user": "user", "time": "time"})
    assert write_synonyms(ranker.bundle, tmp_path / "synonyms.txt") == 1
    line = (tmp_path / "synonyms.txt").read_text().splitlines()[-1]
    assert line == r"couch\, big => couch\, big, sofa \=> \#1"


def spellings(seed, is_meant=True):
    """Rated queries. Each name's spellings want one item, or else an item each."""
    random = np.random.default_rng(seed)
    rows = []
    for number, name in enumerate(NAMES):
        for words in {mistyped(name, random) for _ in range(4)}:
            wanted = number if is_meant else random.integers(len(NAMES))
            shown = dict.fromkeys([wanted, *random.integers(len(NAMES), size=7)])
            rows += [(words, f"i{item}", int(item == wanted)) for item in shown]
    return pd.DataFrame(rows, columns=["words", "item", "grade"]).drop_duplicates(["words", "item"])


RATED = {"query": "words", "item": "item", "label": "grade"}


def test_an_unseen_query_is_ranked_by_what_its_other_spellings_taught(tmp_path):
    ranker = ranker_of(tmp_path, spellings(0), RATED)
    items = [f"i{number}" for number in range(len(NAMES))]
    frame = pd.MultiIndex.from_product([NAMES[:20], items], names=["words", "item"]).to_frame(False)
    firsts = ranker.rank(frame).query("rank == 1")["item"]
    assert (firsts.to_numpy() == items[:20]).sum() >= 19
    compiled = np.concatenate(
        [ranker.score(rows) for _, rows in frame.groupby(frame.index // 1500)]
    )
    np.testing.assert_allclose(compiled, ranker.score(frame), atol=1e-6)


def test_a_training_row_learns_nothing_from_its_own_fold(tmp_path):
    def evidence(folder, rows):
        with pipeline(project(folder, rows, RATED)) as stages:
            data = stages.dataset()
            table = data.table(0, ["words", "item", *EVIDENCE]).to_pandas()
        return table[data.subsets(0) == 0].set_index(["words", "item"]).sort_index()

    rows = spellings(0)
    before = evidence(tmp_path / "before", rows)
    own = before[before["__fold"] == 0]
    is_changed = rows["words"].isin(own.index.get_level_values("words"))
    rows.loc[is_changed, "grade"] = 1 - rows["grade"]
    after = evidence(tmp_path / "after", rows)
    pd.testing.assert_frame_equal(after.loc[own.index, list(EVIDENCE)], own[list(EVIDENCE)])
    assert not after[list(EVIDENCE)].equals(before[list(EVIDENCE)])


def test_held_out_queries_teach_only_the_refitted_model(tmp_path):
    rows = spellings(0)
    config = edit(project(tmp_path, rows, RATED), train={"refit": True, "rounds": 2})
    with pipeline(config) as stages:
        tested = stages.fit().bundle().taught.lessons
        published = Lessons.load(stages.publish().path / "lessons")
        assert len(tested.queries) == stages.split().queries["train"].all
    assert len(published.queries) == rows["words"].nunique()


def test_sentence_embeddings_find_a_query_that_means_the_same(tmp_path):
    minilm()
    things = ["sofa", "garden hose", "laptop charger", "coffee beans", "running shoes", "hammer"]
    rows = log_of([search for thing in things for search in thrice(thing, thing)])
    rows["title"] = rows["item"]
    features = [{"encoder": "embedding", "columns": ["words", "title"], "model": MINILM}]
    ranker = ranker_of(tmp_path, rows, features=features)
    frame = pd.DataFrame({"words": ["couch", "piano"], "user": "new", "item": None})
    ranked = ranker.rank(frame.assign(length=None, title=None), add=5)
    assert ranked[["words", "item"]].to_numpy().tolist() == [["couch", "sofa"]]


def test_the_report_tells_frequent_rare_and_unseen_queries_apart(tmp_path):
    searches = [(f"u{n}", f"once {NAMES[n]}", [OTHERS[0]]) for n in range(60)]
    searches += [(f"u{n}", f"Thrice {NAMES[n % 20]}", [OTHERS[1]]) for n in range(60)]
    with pipeline(project(tmp_path, log_of(searches), ROLES)) as stages:
        segments = stages.run().evaluated.segments
    assert {own.name for own in segments if own.by == "Queries"} == {"frequent", "rare", "unseen"}


def test_a_model_without_a_query_has_no_synonyms(tmp_path):
    rows = log_of([]).drop(columns="words")
    ranker = ranker_of(tmp_path, rows, {"search": "search", "item": "item", "label": "grade"})
    shutil.rmtree(tmp_path / "work")
    with pytest.raises(ClickrankError, match=r"columns\.query"):
        write_synonyms(ranker.bundle, tmp_path / "synonyms.txt")


WORD = st.sampled_from(["alpha", "bravo", "charlie", "delta", "echo", "7", "42"])
TEXT = st.lists(WORD, min_size=1, max_size=4, unique=True)


@given(st.lists(TEXT, min_size=1, max_size=20), TEXT)
def test_the_index_finds_what_a_pass_over_all_texts_does(texts, query):
    def weight(word):
        count = sum(word in text for text in texts)
        return np.log(len(texts) + 2) - (np.log(count) - 0.1 if count else 0)

    expected = {}
    for number, text in enumerate(texts):
        shared = sum(map(weight, set(text) & set(query)))
        lacking, other = (
            any(map(str.isdigit, set(a) - set(b))) for a, b in [(query, text), (text, query)]
        )
        covered = shared / sum(map(weight, query))
        if covered >= 0.3 and not (lacking and other):
            expected[number] = covered * (shared / sum(map(weight, text))) ** 0.5
    index = WordIndex(as_words(texts).combine_chunks())
    (numbers,), _, (likeness,) = index.find([Words(query)], 20, 0.3, 0.5)
    assert dict(zip(numbers[numbers >= 0], likeness, strict=False)) == pytest.approx(expected)
    assert likeness.tolist() == sorted(likeness, reverse=True)


@given(st.text())
def test_a_text_has_one_spelling_in_any_case_and_unicode_form(text):
    plain = plain_text(text)
    forms = [plain, text.upper(), text.lower(), unicodedata.normalize("NFD", text), f" {text}\t"]
    assert set(map(plain_text, forms)) == {plain}


@pytest.mark.parametrize(
    ("typed", "in_rule"),
    [
        ("cafe\u0301", "Caf\u00e9"),
        ("\uff34\uff36", "tv"),
        ("\u0130PEK", "ipek"),
        ("ILIK", "\u0131l\u0131k"),
    ],
)
def test_rules_compare_texts_in_that_spelling(tmp_path, typed, in_rule):
    assert token_of(typed) == token_of(in_rule)
    ranker = ranker_of(tmp_path, log_of([]))
    frame = pd.DataFrame({"words": f"{typed} set", "user": "u", "item": OTHERS, "length": 1})
    rule = {"action": "hide", "items": {"id": OTHERS[0]}, "when": {"words": {"contains": in_rule}}}
    assert sorted(ranker.rank(frame, rules=[rule])["item"]) == OTHERS[1:]


def test_ids_among_the_querys_columns_stay_as_they_are(tmp_path):
    rows = log_of([]).assign(page_id="aB", shop="Xy", words="Everything")
    roles = ROLES | {"query": ["words", "page_id", "shop", "user"], "user": "user"}
    with pipeline(project(tmp_path, rows, roles | {"categorical": "shop"})) as stages:
        (row,) = stages.label().read(0, ["words", "page_id", "shop"])[:1].to_pylist()
    assert row == {"words": "everything", "page_id": "aB", "shop": "Xy"}
