"""
### AdventureWorks sales

Copies six tables of the AdventureWorksLT database into the warehouse, side by side, joins them into one row for each
order line in `mart.sales`, checks that, publishes it to the reporting database, and refreshes the Power BI model
`AdventureWorks`, which reads it there.

| Connection | Type | Points to |
|---|---|---|
| `adventureworks` | `mssql`, `postgres`, `mysql`, ... | The database that has the schema `SalesLT` |
| `postgres_default` | `postgres` | The warehouse |
| `reporting` | `postgres` or `snowflake` | Where `analytics.sales` is published |
| `flows_powerbi_default` | `flows_powerbi` | A service principal that can refresh in the workspace `Analytics` |
"""

from airflow.sdk import DAG

from airflow_provider_flows import (
    ExtractSqlOperator,
    NotNull,
    PublishTableOperator,
    RefreshDatasetOperator,
    RowCount,
    SqlCheck,
    TransformSqlOperator,
    Unique,
)

TABLES = {
    "SalesOrderDetail": "raw.sales_order_detail",
    "SalesOrderHeader": "raw.sales_order_header",
    "Product": "raw.product",
    "ProductModel": "raw.product_model",
    "ProductCategory": "raw.product_category",
    "Customer": "raw.customer",
}

with DAG(
    "adventureworks_sales",
    description="A database to PostgreSQL to a reporting database to Power BI",
    doc_md=__doc__,
    max_active_runs=1,  # every run writes the same tables
    default_args={"retries": 2},
    tags=["flows", "database", "powerbi"],
):
    extracts = [
        ExtractSqlOperator(
            task_id=f"extract_{name}", conn_id="adventureworks", source_table=f"SalesLT.{name}", table=table
        )
        for name, table in TABLES.items()
    ]
    denormalise = TransformSqlOperator(
        task_id="denormalise",
        sql="sql/adventureworks_sales.sql",
        inputs=TABLES,
        table="mart.sales",
        checks=[
            RowCount(min=1),
            Unique("sales_order_detail_id"),  # no join multiplied a line
            NotNull("order_date", "email_address", "product_name"),  # and each found its other side
            SqlCheck("SELECT * FROM {table} WHERE line_total NOT BETWEEN 0 AND order_qty * unit_price + 0.01"),
        ],
    )
    publish = PublishTableOperator(
        task_id="publish", conn_id="reporting", source_table="mart.sales", table="analytics.sales"
    )
    refresh = RefreshDatasetOperator(
        task_id="refresh", conn_id="flows_powerbi_default", workspace="Analytics", dataset="AdventureWorks"
    )
    extracts >> denormalise >> publish >> refresh
