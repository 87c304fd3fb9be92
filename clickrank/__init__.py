"""Interaction logs in, a ranking model that can be trusted out."""

import os
from typing import TYPE_CHECKING, Any

from clickrank.util.errors import ClickrankError

if TYPE_CHECKING:
    from clickrank.onboarding.notebook import train
    from clickrank.ranking.audit import InputWarning
    from clickrank.ranking.ranker import Ranker

__all__ = ["ClickrankError", "InputWarning", "Ranker", "train"]

# XGBoost's idle threads would spin, which makes it several times slower beside any other work.
# A short spin still spares them most wake-ups. OpenMP reads these once, when XGBoost is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "passive"
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `clickrank --help` doesn't wait for XGBoost.
    if name == "Ranker":
        from clickrank.ranking.ranker import Ranker

        return Ranker
    if name == "train":
        from clickrank.onboarding.notebook import train

        return train
    if name == "InputWarning":
        from clickrank.ranking.audit import InputWarning

        return InputWarning
    raise AttributeError(f"module 'clickrank' has no attribute {name!r}")
