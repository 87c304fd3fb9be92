"""pytest runs the examples as doctests; this checks that nothing is left undocumented."""

import doctest
import inspect
import re

import pytest

import encoders
from encoders import Encoder
from encoders.registry import ENCODERS

METHODS = [Encoder.fit, Encoder.fit_transform, Encoder.transform]
PUBLIC = [*ENCODERS.values(), *METHODS, encoders.save, encoders.load]
everything_public = pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)


def section(public, title):
    """The text under a numpydoc heading of its own docstring, not of an inherited one."""
    parts = re.split(r"^(\w+)\n-+\n", inspect.cleandoc(public.__doc__), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")


@everything_public
def test_every_parameter_is_described_with_its_true_default(public):
    parameters = inspect.signature(public).parameters
    entries = re.findall(r"^(\w[\w, ]*?)( : .*)?\n    \S", section(public, "Parameters"), re.M)
    described = {name: kind for names, kind in entries for name in names.split(", ")}
    assert list(described) == [name for name in parameters if name != "self"]
    for name, kind in described.items():
        if stated := kind.partition("default=")[2]:
            assert stated == repr(parameters[name].default).replace("'", '"')


@everything_public
def test_an_example_calls_it_and_shows_a_result(public):
    examples = doctest.DocTestParser().get_examples(section(public, "Examples"))
    assert any(f"{public.__name__}(" in example.source for example in examples)
    assert any(example.want for example in examples)
