"""What a push is asked to do. DAG files import this, so it stays light."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from airflow_provider_flows.errors import ConfigError

DATA_TYPES = ("Int64", "Decimal", "Double", "Boolean", "DateTime", "String")
_TABLE_NAME = re.compile(r"[\t\n\r #\-0-9@-Z^_a-z]|[^\x00-\x7d]")
_ENHANCED = "type commitMode maxParallelism retryCount objects applyRefreshPolicy effectiveDate timeout"


@dataclass(frozen=True, kw_only=True)
class PushOptions:
    dataset: str
    table: str
    write_mode: str
    load_id: str
    types: Mapping[str, str]
    create: bool
    allow_empty: bool


def check_table_name(name: str) -> None:
    if not 1 <= len(name) <= 100 or _TABLE_NAME.sub("", name):
        raise ConfigError(
            f"table={name!r} is no name for a Power BI table. Use up to 100 letters, digits, spaces and # - @ ^ _, "
            "without a schema."
        )


def is_enhanced(request_body: Mapping[str, object]) -> bool:
    """Whether these options ask for an enhanced refresh. Refuses those that Power BI would."""
    if request_body.keys() <= {"notifyOption"}:
        return False
    for name in request_body.keys() - set(_ENHANCED.split()):
        raise ConfigError(f"request_body has {name!r}. An enhanced refresh takes: {_ENHANCED.replace(' ', ', ')}.")
    return True


def check_types(types: Mapping[str, str]) -> None:
    for column, data_type in types.items():
        if data_type not in DATA_TYPES:
            raise ConfigError(f"types gives {column!r} the type {data_type!r}. Use one of {', '.join(DATA_TYPES)}.")
