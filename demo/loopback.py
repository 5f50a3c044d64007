"""Airflow's `hostname_callable`. With the machine's own name, the API server would ask that address for logs."""


def hostname() -> str:
    return "127.0.0.1"
