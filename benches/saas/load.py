#!/usr/bin/env python3
"""Creates the issue tracker's tables and fills them with about 500,000 rows. Tenant N is an Nth the size of tenant 1.

    [SCALE=0.1] load.py URL

The data ends at the last midnight in UTC, so two databases agree only if they were loaded on the same day.
"""

import itertools
import json
import os
import random
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

import psycopg

Row = tuple[object, ...]

TENANTS = range(1, 501)
SCALE = float(os.environ.get("SCALE", "1"))
ISSUES, COMMENTS, EVENTS = (round(rows * SCALE) for rows in (120_000, 160_000, 100_000))
LABELS = ["bug", "feature", "question", "urgent", "design", "backend", "frontend", "security"]
WORDS = [a + b + c for a in ("re", "con", "de", "pro", "in", "ex") for b in ("port", "duct", "form", "vert", "press")
         for c in ("", "ed", "ing", "ion", "er", "s")]  # fmt: skip
ROWS_PER_COPY = 20_000
END = datetime.now(timezone.utc).replace(hour=0, minute=0, second=0, microsecond=0)
SPAN = timedelta(days=730)

chance = random.Random(1)


def words(low: int, high: int) -> str:
    return " ".join(chance.choices(WORDS, k=chance.randint(low, high)))


def moment(number: int, count: int) -> datetime:
    """When the row with this number was made, of `count` that are spread evenly over the two years."""
    return END - SPAN * (1 - number / count)


def some_tenants(count: int) -> list[int]:
    return chance.choices(TENANTS, [1 / tenant for tenant in TENANTS], k=count)


def ids_by_tenant(largest: int, smallest: int) -> dict[int, list[int]]:
    ids = itertools.count(1)
    return {tenant: list(itertools.islice(ids, smallest + largest // tenant)) for tenant in TENANTS}


def early(ids: list[int]) -> int:
    """One of the ids, more often an early one."""
    return ids[int(len(ids) * chance.random() ** 2)]


USERS, PROJECTS = ids_by_tenant(1000, 4), ids_by_tenant(200, 2)
ISSUE_TENANTS = some_tenants(ISSUES)


def users() -> Iterator[Row]:
    for tenant, ids in USERS.items():
        for user in ids:
            role = "admin" if user == ids[0] or chance.random() < 0.05 else "member"
            yield tenant, f"user{user}@tenant{tenant}.example", words(2, 2).title(), role, user % 10 != 0, END - SPAN


def projects() -> Iterator[Row]:
    for tenant, ids in PROJECTS.items():
        for project in ids:
            yield tenant, early(USERS[tenant]), f"Project {project}", project % 5 == 0


def issues() -> Iterator[Row]:
    for issue, tenant in enumerate(ISSUE_TENANTS, 1):
        created = moment(issue, ISSUES)
        status = chance.choices(["closed", "open", "started", "blocked"], [80, 15, 4.9, 0.1])[0]
        assignee = early(USERS[tenant]) if chance.random() < 0.8 else None
        fields = {"browser": chance.choice(["chrome", "firefox", "safari"]), "version": chance.randint(1, 40)}
        closed = created + timedelta(hours=chance.randint(1, 500)) if status == "closed" else None
        yield (
            *(tenant, early(PROJECTS[tenant]), early(USERS[tenant]), assignee, status, chance.randint(1, 5)),
            *(words(3, 8), words(10, 50), json.dumps(fields), created, closed),
        )


def issue_labels() -> Iterator[Row]:
    for issue, tenant in enumerate(ISSUE_TENANTS, 1):
        for label in chance.sample(range(1, len(LABELS) + 1), chance.choice([0, 0, 1, 2])):
            yield issue, (tenant - 1) * len(LABELS) + label


def comments() -> Iterator[Row]:
    for comment in range(1, COMMENTS + 1):
        issue = max(1, comment * ISSUES // COMMENTS - int(chance.expovariate(1 / 500)))
        tenant = ISSUE_TENANTS[issue - 1]
        yield tenant, issue, early(USERS[tenant]), words(5, 30), moment(comment, COMMENTS)


def events() -> Iterator[Row]:
    for event, tenant in enumerate(some_tenants(EVENTS), 1):
        action = chance.choices(["view", "edit", "login", "export"], [60, 25, 14, 1])[0]
        payload = {"client": chance.choice(["web", "ios", "api"]), "ms": chance.randint(5, 900)}
        yield tenant, early(USERS[tenant]), action, json.dumps(payload), moment(event, EVENTS).replace(tzinfo=None)


def invoices() -> Iterator[Row]:
    for month, tenant in itertools.product(range(1, 25), TENANTS):
        yield (
            tenant,
            moment(month, 24).date(),
            f"{len(USERS[tenant]) * chance.uniform(7, 9):.2f}",
            chance.random() < 0.97,
        )


def copy(connection: psycopg.Connection, table: str, rows: Iterable[Row]) -> None:
    """Adds the rows, with ids from 1."""
    numbered, last = enumerate(rows, 1), 0
    while batch := list(itertools.islice(numbered, ROWS_PER_COPY)):
        with connection.cursor().copy(f"COPY {table} FROM STDIN") as stream:
            for last, row in batch:
                stream.write_row((last, *row))
    connection.execute(f"SELECT setval('{table}_id_seq', {last})")


def main(url: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute((Path(__file__).parent / "schema.sql").read_text())
        plans = ((tenant, "enterprise" if tenant <= 10 else "team" if tenant % 3 else "free") for tenant in TENANTS)
        copy(connection, "tenants", ((f"tenant-{tenant}", plan, END - SPAN) for tenant, plan in plans))
        copy(connection, "labels", itertools.product(TENANTS, LABELS))
        for rows in users, projects, issues, issue_labels, comments, events, invoices:
            copy(connection, rows.__name__, rows())
        connection.execute("VACUUM ANALYZE")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
