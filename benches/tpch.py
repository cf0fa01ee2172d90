#!/usr/bin/env python3
"""Loads TPC-H's tables into empty databases, and prints its 22 queries in the form that queries.py reads.

    [SCALE=0.05] tpch.py URL... > queries.sql

DuckDB's extension makes the data and has the queries. The tables get primary keys and three indexes, and no foreign
keys, so every line item is an entity group of its own. One more query is a plain filtered scan.
"""

import os
import sys
import tempfile
from pathlib import Path

import duckdb
import duckdb_extension_tpch
import psycopg

SCALE = float(os.environ.get("SCALE", "0.05"))
KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}
INDEXES = ["orders (o_custkey)", "partsupp (ps_suppkey)", "lineitem (l_partkey, l_suppkey)"]
FILTERED_SCAN = "SELECT l_orderkey, l_comment FROM lineitem WHERE l_quantity = 17 AND l_shipmode = 'MAIL' AND l_tax = 0"


def generate() -> duckdb.DuckDBPyConnection:
    source = duckdb.connect(config={"autoinstall_known_extensions": False})
    extension = next(Path(duckdb_extension_tpch.__file__).parent.rglob("*.duckdb_extension"))
    source.load_extension(str(extension))
    source.execute(f"CALL dbgen(sf = {SCALE})")
    return source


def load(source: duckdb.DuckDBPyConnection, url: str) -> None:
    with psycopg.connect(url, autocommit=True) as target, tempfile.TemporaryDirectory() as directory:
        for table, key in KEYS.items():
            columns = (f"{name} {kind} NOT NULL" for name, kind, *_ in source.execute(f"DESCRIBE {table}").fetchall())
            target.execute(f"CREATE TABLE {table} ({', '.join(columns)}, PRIMARY KEY ({key}))")
            rows = Path(directory, table)
            source.table(table).write_csv(str(rows), header=False)
            with target.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as stream:
                stream.write(rows.read_bytes())
        for index in INDEXES:
            target.execute(f"CREATE INDEX ON {index}")
        target.execute("VACUUM ANALYZE")


def main(urls: list[str]) -> None:
    source = generate()
    for url in urls:
        load(source, url)
    for number, text in source.execute("FROM tpch_queries()").fetchall():
        print(f"-- name: tpch-{number}\n{text.strip()}")
    print(f"-- name: filtered-scan\n{FILTERED_SCAN}")


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
