"""What the fork server imports once, so that each worker starts at once."""

import gc

import airflow_provider_flows.hooks.rest
import airflow_provider_flows.hooks.warehouse
import airflow_provider_flows.operators.rest
import airflow_provider_flows.rest.source
import airflow_provider_flows.rest.tokens
import airflow_provider_flows.warehouse.writer  # noqa: F401

gc.freeze()
