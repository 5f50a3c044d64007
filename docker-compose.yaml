# The example DAGs on PostgreSQL, Redis and CeleryExecutor with two workers. See docs/production.md.
#
#   python3 -m demo.keys > .env
#   docker compose up --build        # then http://127.0.0.1:8080, as admin with the ADMIN_PASSWORD of .env

x-environment: &environment
  AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW__API__SECRET_KEY:?run python3 -m demo.keys > .env}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW__API_AUTH__JWT_SECRET:?run python3 -m demo.keys > .env}
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run python3 -m demo.keys > .env}@redis:6379/0
  AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql+psycopg://flows:${POSTGRES_PASSWORD}@postgres:5432/airflow
  AIRFLOW__CELERY__WORKER_CONCURRENCY: "5"
  AIRFLOW__CORE__DAGS_FOLDER: /opt/flows/dags
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW__CORE__FERNET_KEY:?run python3 -m demo.keys > .env}
  AIRFLOW__CORE__HOSTNAME_CALLABLE: demo.loopback.hostname
  AIRFLOW__CORE__LOAD_EXAMPLES: "False"
  AIRFLOW__CORE__TEST_CONNECTION: Enabled
  AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL: "10"
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://flows:${POSTGRES_PASSWORD}@postgres:5432/airflow

x-volumes: &volumes
  - airflow-home:/opt/airflow
  - ./dags:/opt/flows/dags:ro
  - ./demo/data/amazon_orders.csv:/data/amazon/Retail.OrderHistory.1/orders.csv:ro

x-healthcheck: &healthcheck
  interval: 20s
  timeout: 20s
  retries: 5
  start_period: 60s

# The stand-ins serve only on loopback, so Airflow's parts join their network, like the containers of a pod.
x-airflow: &airflow
  build: .
  network_mode: service:stand-ins
  environment: *environment
  volumes: *volumes
  init: true
  depends_on:
    stand-ins: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  postgres:
    image: postgres:16
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: flows
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run python3 -m demo.keys > .env}
      POSTGRES_DB: airflow
    ports: ["127.0.0.1:15432:5432"]
    volumes: ["postgres-data:/var/lib/postgresql/data"]
    healthcheck:
      <<: *healthcheck
      interval: 5s
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, flows, --dbname, airflow]

  redis:
    image: redis:7.2
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      <<: *healthcheck
      interval: 5s
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  stand-ins:
    build: .
    command: [python, -m, demo.compose]
    environment:
      <<: *environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run python3 -m demo.keys > .env}
      STAND_INS_POSTGRES: postgresql://flows:${POSTGRES_PASSWORD}@postgres:5432
      TMPDIR: /opt/airflow  # where the workers can read the stand-ins' certificate and files
    ports: ["127.0.0.1:8080:8080"]  # the API server's
    volumes: *volumes
    init: true
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      interval: 5s
      test: [CMD, test, -e, /opt/airflow/stand-ins.ready]

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/api/v2/monitor/health')"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    healthcheck:
      <<: *healthcheck
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *healthcheck
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob]

  triggerer:
    <<: *airflow
    command: [airflow, triggerer, --skip-serve-logs]
    healthcheck:
      <<: *healthcheck
      test: [CMD, airflow, jobs, check, --job-type, TriggererJob]

  worker-1:
    <<: *airflow
    command: [airflow, celery, worker, --skip-serve-logs, --celery-hostname, worker-1@localhost]
    healthcheck:
      <<: *healthcheck
      test: [CMD, celery, --app, airflow.providers.celery.executors.celery_executor.app, inspect, ping, -d, worker-1@localhost]

  worker-2:
    <<: *airflow
    command: [airflow, celery, worker, --skip-serve-logs, --celery-hostname, worker-2@localhost]
    healthcheck:
      <<: *healthcheck
      test: [CMD, celery, --app, airflow.providers.celery.executors.celery_executor.app, inspect, ping, -d, worker-2@localhost]

volumes:
  airflow-home:
  postgres-data:
