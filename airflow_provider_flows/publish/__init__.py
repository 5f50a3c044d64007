"""Other databases and Delta tables as destinations."""
