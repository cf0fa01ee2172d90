"""Prefect's server, with its migrations, and a flow, against the empty database whose URL is in DATABASE_URL."""

import os

os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = os.environ["DATABASE_URL"].replace(
    "postgresql:", "postgresql+asyncpg:"
)
os.environ["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "600"

from prefect import flow, get_client, task
from prefect.variables import Variable


@task
def square(number: int) -> int:
    return number * number


@flow
def total(count: int) -> int:
    return sum(square(number) for number in range(count))


assert total(4) == 14
Variable.set("answer", {"value": 42})
assert Variable.get("answer") == {"value": 42}
with get_client(sync_client=True) as client:
    assert [run.state_name for run in client.read_flow_runs()] == ["Completed"]
