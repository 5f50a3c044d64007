"""PostgreSQL: the one writer, checks, and the provider's own state."""
