# The image of docker-compose.yaml: Airflow, this provider, and the stand-in services.
FROM python:3.11-slim

COPY . /opt/flows
RUN pip install --no-cache-dir '/opt/flows[demo,celery]' \
    && useradd --create-home airflow \
    && install --directory --owner airflow /opt/airflow

USER airflow
WORKDIR /home/airflow
ENV AIRFLOW_HOME=/opt/airflow PYTHONPATH=/opt/flows
