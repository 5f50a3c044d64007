"""Airflow operators, as thin shells over the plain Python layers."""
