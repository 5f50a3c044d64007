"""Files as a source: CSV, Excel, JSON, JSON Lines and Parquet, plain or packed."""
