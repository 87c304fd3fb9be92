"""Interaction logs in, a ranking model that can be trusted out."""

from typing import TYPE_CHECKING, Any

from clickrank.util.errors import ClickrankError

if TYPE_CHECKING:
    from clickrank.serving.audit import InputWarning
    from clickrank.serving.ranker import Ranker

__all__ = ["ClickrankError", "InputWarning", "Ranker"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `clickrank --help` doesn't wait for XGBoost.
    if name == "Ranker":
        from clickrank.serving.ranker import Ranker

        return Ranker
    if name == "InputWarning":
        from clickrank.serving.audit import InputWarning

        return InputWarning
    raise AttributeError(f"module 'clickrank' has no attribute {name!r}")
