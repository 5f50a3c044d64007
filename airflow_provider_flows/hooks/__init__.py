"""Airflow connections, as thin shells over the plain Python layers."""
