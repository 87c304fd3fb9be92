"""The live catalog: changes to items, on top of each version's own. See docs/catalog.md."""
