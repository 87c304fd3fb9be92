import doctest

from clickrank.ranking import ranker
from tests.helpers import edit


def test_the_docstring_examples_run(shop, train, monkeypatch):
    train(edit(shop, gate={"enabled": False}))
    monkeypatch.setenv("CLICKRANK_WORKDIR", str(shop.parent / "work"))
    failed, attempted = doctest.testmod(ranker)
    assert (failed, attempted > 10) == (0, True)
