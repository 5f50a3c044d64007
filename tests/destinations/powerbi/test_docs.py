from airflow_provider_flows import DeploySemanticModelOperator
from tests.docs import run_example


def test_the_examples_run(db, powerbi):
    db.execute("""CREATE SCHEMA mart; CREATE TABLE mart.shops AS SELECT 7 AS id;
                  CREATE TABLE mart.sales AS SELECT 7 AS shop_id, 2.5 AS amount""")
    run_example("powerbi-push.md", 1)["create"].execute({})
    run_example("powerbi-push.md")["push"].execute({})
    assert run_example("powerbi.md", 1)["rows"] == [{"Sales[shop_id]": 7, "Sales[amount]": 2.5}]


def test_the_models_of_the_examples_are_deployed(db, powerbi):
    db.execute("""CREATE SCHEMA mart; CREATE TABLE mart.shops AS SELECT 7 AS id;
                  CREATE TABLE mart.sales AS SELECT 7 AS shop_id, 2.5 AS amount""")
    powerbi.fabric.add_lakehouse(powerbi.workspace("Analytics"), "Gold")
    example = run_example("powerbi.md")
    assert example["deploy"].execute({})["dataset_id"] == example["refresh"].execute({})["dataset_id"]
    assert run_example("powerbi-models.md")["deploy"].execute({})["dataset_created"]
    in_the_lake = DeploySemanticModelOperator(
        task_id="deploy",
        workspace="Analytics",
        name="Shop in the lake",
        tables={"Sales": "mart.sales"},
        storage="direct_lake",
        lakehouse="Gold",
        lakehouse_tables={"Sales": "finance.orders"},
    )
    assert in_the_lake.execute({})["dataset_created"]
