"""A reader for each kind of table: delimited text, JSON Lines, Parquet and Arrow."""
