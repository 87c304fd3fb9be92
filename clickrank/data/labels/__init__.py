"""From events to one graded row per query and item."""
