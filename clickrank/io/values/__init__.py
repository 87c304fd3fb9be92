"""Numbers, times, and the kind of each column."""
