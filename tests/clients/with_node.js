// node-postgres against the empty database whose URL is in DATABASE_URL.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import pg from "pg";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, statement_timeout: 120000 });
await pool.query("CREATE TABLE t (id serial PRIMARY KEY, name text NOT NULL, price numeric(6, 2), data bytea)");
after(() => pool.end());

test("untyped parameters, and exact result types", async () => {
  const text = "INSERT INTO t (name, price, data) VALUES ($1, $2, $3) RETURNING *";
  const data = Buffer.from([0, 255]);
  for (const id of [1, 2]) {
    const { rows } = await pool.query({ name: "insert", text, values: ["é", 1.5, data] });
    assert.deepEqual(rows, [{ id, name: "é", price: "1.50", data }]);
  }
  const summary = "SELECT count(*), max(id), $2::timestamptz AS at, $3::jsonb AS doc FROM t WHERE id = ANY($1)";
  const { rows } = await pool.query(summary, [[1, 2, 9], new Date(1e12), { a: [1] }]);
  assert.deepEqual(rows, [{ count: "2", max: 2, at: new Date(1e12), doc: { a: [1] } }]);
});

test("errors have their fields, and fail the transaction", async () => {
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    await assert.rejects(client.query("INSERT INTO t (name) VALUES ($1)", [null]), { code: "23502", column: "name" });
    await assert.rejects(client.query("SELECT 1"), { code: "25P02" });
    assert.equal((await client.query("COMMIT")).command, "ROLLBACK");
  } finally {
    client.release();
  }
});

test("scripts, empty queries and start-up settings", async () => {
  const results = await pool.query("SELECT 1 AS a; SHOW statement_timeout");
  assert.deepEqual(results.flatMap((result) => result.rows), [{ a: 1 }, { statement_timeout: "2min" }]);
  assert.equal((await pool.query("")).command, null);
});
