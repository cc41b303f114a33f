"""Tables in delimited text or Parquet: columns by name, cells as text or numbers, errors with their line."""
