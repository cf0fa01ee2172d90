"""asyncpg and its pool against the empty database whose URL is in DATABASE_URL."""

import asyncio
import datetime
import decimal
import os
import unittest

import asyncpg


class Asyncpg(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.pool = await asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1, max_size=4)
        self.addAsyncCleanup(self.pool.close)
        await self.pool.execute("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, n bigint DEFAULT 0)")

    async def test_parameter_types_are_inferred(self):
        async with self.pool.acquire() as db:
            statement = await db.prepare("SELECT id, n + $1 FROM t WHERE id = ANY($2) LIMIT $3")
            self.assertEqual([kind.name for kind in statement.get_parameters()], ["int8", "int4[]", "int8"])
            values = (decimal.Decimal("1.50"), datetime.date(2020, 1, 2), [1, 2], ["x"])
            row = await db.fetchrow("SELECT $1::numeric, $2::date, $3::int4[], $4::text[]", *values)
            self.assertEqual(tuple(row), values)

    async def test_a_row_limit_does_not_cut_a_write_short(self):
        self.assertEqual(await self.pool.fetchval("INSERT INTO t VALUES (1), (2), (3) RETURNING id"), 1)
        self.assertEqual(await self.pool.fetchval("SELECT count(*) FROM t"), 3)

    async def test_concurrent_increments_all_succeed(self):
        await self.pool.execute("INSERT INTO t VALUES (1)")
        await asyncio.gather(*(self.pool.execute("UPDATE t SET n = n + $1", 1) for _ in range(60)))
        self.assertEqual(await self.pool.fetchval("SELECT n FROM t"), 60)

    async def test_a_portal_stays_open_across_other_statements(self):
        async with self.pool.acquire() as db, db.transaction(isolation="repeatable_read"):
            await db.executemany("INSERT INTO t (id) VALUES ($1)", [(n,) for n in range(25)])
            seen = []
            async for row in db.cursor("SELECT id FROM t ORDER BY id", prefetch=4):
                seen.append(row["id"])
                await db.execute("INSERT INTO t (id) VALUES ($1)", row["id"] + 100)
            self.assertEqual(seen, list(range(25)))

    async def test_statements_are_prepared_again_after_a_schema_change(self):
        async with self.pool.acquire() as db:
            await db.copy_records_to_table("t", records=[(1, 5)])
            self.assertEqual(len(await db.fetchrow("SELECT * FROM t")), 2)
            await db.execute("ALTER TABLE t ADD COLUMN note text")
            self.assertEqual(tuple(await db.fetchrow("SELECT * FROM t")), (1, 5, None))

    async def test_the_pool_resets_its_connections(self):
        async with self.pool.acquire() as other:
            async with self.pool.acquire() as db:
                await db.execute("SET lock_timeout = '3s'; SELECT pg_advisory_lock(1)")
                self.assertFalse(await other.fetchval("SELECT pg_try_advisory_lock(1)"))
            self.assertTrue(await other.fetchval("SELECT pg_try_advisory_lock(1)"))
            self.assertEqual(await self.pool.fetchval("SHOW lock_timeout"), "0")

    async def test_read_only(self):
        async with self.pool.acquire() as db:
            with self.assertRaises(asyncpg.ReadOnlySQLTransactionError):
                async with db.transaction(readonly=True):
                    await db.execute("DELETE FROM t")


if __name__ == "__main__":
    unittest.main()
