"""Rows on their way to a table: flattening, names, types and steps."""
