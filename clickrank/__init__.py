"""Interaction logs in, a ranking model that can be trusted out."""

from typing import TYPE_CHECKING, Any

from clickrank.util.errors import ClickrankError

if TYPE_CHECKING:
    from clickrank.serving.ranker import Ranker

__all__ = ["ClickrankError", "Ranker"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `clickrank --help` doesn't wait for XGBoost.
    if name == "Ranker":
        from clickrank.serving.ranker import Ranker

        return Ranker
    raise AttributeError(f"module 'clickrank' has no attribute {name!r}")
