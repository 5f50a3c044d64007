"""Other databases as sources."""
