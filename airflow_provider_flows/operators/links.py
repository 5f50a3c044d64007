"""The addresses of the Flows page, and the link to it that each task shows."""

from urllib.parse import urlencode, urlsplit

from airflow.sdk import BaseOperator, BaseOperatorLink, conf

ROUTE = "flows"


def airflow_path() -> str:
    """Return the path of Airflow's UI, with a slash at its end."""
    return urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/") + "/"


def page_path(view: str = "", **query: str) -> str:
    return airflow_path() + relative_page_path(view, **query)


def relative_page_path(view: str = "", **query: str) -> str:
    return f"{ROUTE}/{view}{'?' if query else ''}{urlencode(query)}"


class FlowsLink(BaseOperatorLink):
    """Opens the task's table, or else the tables of its DAG."""

    name = "Flows"

    def get_link(self, operator: BaseOperator, *, ti_key: object) -> str:
        table = getattr(operator, "warehouse_table", None)
        # Airflow's UI frames a plugin's page only for users who may read plugins, which FAB's Viewer and User may not.
        return page_path("table", name=table.name, warehouse=table.conn_id) if table else page_path(q=operator.dag_id)
