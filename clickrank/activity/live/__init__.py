"""The service's own traffic as activity: a shared journal and its followers. See docs/store.md."""

from clickrank.activity.live.follower import LiveActivity
from clickrank.traffic.journal import StoreError
from clickrank.traffic.store import Store, open_store

__all__ = ["LiveActivity", "Store", "StoreError", "open_store"]
