"""Models for the learning-to-rank plugins of search engines. See docs/export.md."""

from clickrank.export.model import EngineModel

__all__ = ["EngineModel"]
