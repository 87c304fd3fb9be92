"""The `[mlflow]` section. See docs/mlflow.md."""

import os
from typing import Any

from pydantic import Field, model_validator

from clickrank.config.inputs import Section


class Mlflow(Section):
    tracking_uri: str | None = Field(default=None, repr=False)
    experiment: str | None = Field(default=None, min_length=1, max_length=500)

    @property
    def uri(self) -> str | None:
        return self.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")

    @model_validator(mode="before")
    @classmethod
    def _is_well_formed(cls, raw: Any) -> Any:
        """The usual message would quote the value, and a password in it."""
        if not isinstance(raw, dict) or not isinstance(raw.get("tracking_uri", ""), str):
            raise ValueError('write a section [mlflow], and in it tracking_uri = "…"')
        return raw
