"""`airflow flows ...`"""
