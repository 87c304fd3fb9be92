"""The service's own traffic as activity: a state that follows the journal. See docs/store.md."""
