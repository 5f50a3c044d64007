"""Invented orders: 18 fields in three levels, the same at every call."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

COLUMNS = {
    "id": "bigint",
    "number": "text",
    "status": "text",
    "created_at": "timestamptz",
    "updated_at": "timestamptz",
    "paid": "boolean",
    "quantity": "bigint",
    "amount": "numeric",
    "tax": "numeric",
    "currency": "text",
    "note": "text",
    "customer__id": "bigint",
    "customer__name": "text",
    "customer__email": "text",
    "customer__vip": "boolean",
    "customer__address__city": "text",
    "customer__address__zip": "text",
    "customer__address__country": "text",
}
LATE_COLUMNS = {"coupon": "text", "delivery__days": "bigint"}
LINE_COLUMNS = {"sku": "text", "units": "bigint", "price": "numeric"}

NAMES = ["Ada Okafor", "Björn Lindqvist", "Chen Wei", "Dara O'Neill", "Emilia Núñez", "Farid Haddad", "佐藤 花子"]
CITIES = [("Lyon", "FR"), ("Köln", "DE"), ("Porto", "PT"), ("Osaka", "JP"), ("Boston", "US"), ("São Paulo", "BR")]
NOTES = [None, None, "Leave at the door", 'Ring twice, then say "parcel"', "Gift wrap, and leave the invoice out"]


def orders(rows: int) -> Iterator[dict[str, Any]]:
    chance = random.Random(0)
    for index in range(rows):
        created = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=index * 97)
        customer = chance.randrange(50_000)
        city, country = chance.choice(CITIES)
        cents = chance.randrange(100, 500_000)
        yield {
            "id": index + 1,
            "number": f"SO-{index:08}",
            "status": chance.choice(["open", "packed", "shipped", "returned"]),
            "created_at": created.isoformat(),
            "updated_at": (created + timedelta(seconds=chance.randrange(864_000))).isoformat(),
            "paid": chance.random() < 0.8,
            "quantity": chance.randrange(1, 40),
            "amount": cents / 100,
            "tax": cents // 5 / 100,
            "currency": chance.choice(["EUR", "USD", "JPY"]),
            "note": chance.choice(NOTES),
            "customer": {
                "id": customer,
                "name": chance.choice(NAMES),
                "email": f"customer{customer}@example.com",
                "vip": customer % 20 == 0,
                "address": {"city": city, "zip": f"{customer:05}", "country": country},
            },
        }


def ragged_orders(rows: int) -> Iterator[dict[str, Any]]:
    """Each field but the id is missing at random, some objects are null, and `LATE_COLUMNS` come in the last third."""
    chance = random.Random(1)

    def thinned(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return None if chance.random() < 0.1 else members(value)

    def members(value: dict[str, Any]) -> dict[str, Any]:
        return {name: thinned(member) for name, member in value.items() if chance.random() > 0.2}

    for index, order in enumerate(orders(rows)):
        late = {"coupon": f"SAVE{index % 50}", "delivery": {"days": index % 9}} if index > rows * 2 / 3 else {}
        yield {"id": order["id"], **members(order | late)}


def orders_with_lines(rows: int) -> Iterator[dict[str, Any]]:
    """With an array of up to four `LINE_COLUMNS` each."""
    for order in orders(rows):
        numbers = range(order["id"], order["id"] + order["id"] % 5)
        yield order | {"lines": [{"sku": f"P-{n % 9973}", "units": n % 7, "price": n % 9999 / 100} for n in numbers]}


WIDE_COLUMNS = {f"c{number}": ("bigint", "text", "numeric", "boolean")[number % 4] for number in range(500)}
DEEP_COLUMNS = {"a__" * depth + name: kind for depth in range(15) for name, kind in (("n", "bigint"), ("s", "text"))}


def wide_records(rows: int) -> Iterator[dict[str, Any]]:
    """With `WIDE_COLUMNS`, in an order that differs from record to record."""
    names = list(WIDE_COLUMNS)
    for index in range(rows):
        values = (index, f"v{index % 977}", index % 1000 + 0.25, index % 3 == 0)
        yield {names[number % 500]: values[number % 4] for number in range(index, index + 500)}


def deep_records(rows: int) -> Iterator[dict[str, Any]]:
    """With `DEEP_COLUMNS`."""
    for index in range(rows):
        record: dict[str, Any] = {}
        for depth in range(15):
            record = {"n": index + depth, "s": f"v{index % 977}", **({"a": record} if record else {})}
        yield record


def value_of(record: Any, column: str) -> Any:
    for name in column.split("__"):
        record = (record or {}).get(name)
    return record


def flat_row(order: dict[str, Any]) -> list[Any]:
    """The values of `COLUMNS`."""
    *own, customer = order.values()
    *person, address = customer.values()
    return [*own, *person, *address.values()]
