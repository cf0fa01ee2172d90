"""psycopg 3 against the empty database whose URL is in DATABASE_URL."""

import datetime
import decimal
import os
import threading
import unittest
import uuid

import psycopg
from psycopg import errors
from psycopg.types.json import Jsonb

SAMPLES = [
    ("bool", True),
    ("int2", -7),
    ("int8", 2**62),
    ("float8", 1.5e-7),
    ("numeric(12,3)", decimal.Decimal("-12345.678")),
    ("text", "it's é\t\\"),
    ("bytea", b"\x00\xff"),
    ("uuid", uuid.UUID(int=12345)),
    ("date", datetime.date(1999, 12, 31)),
    ("time", datetime.time(23, 59, 1, 500)),
    ("timestamp", datetime.datetime(2024, 2, 29, 1, 2, 3, 4)),
    ("timestamptz", datetime.datetime(2024, 2, 29, tzinfo=datetime.timezone.utc)),
    ("interval", datetime.timedelta(days=3, seconds=5)),
    ("int4[]", [1, None, 3]),
    ("text[]", ["a", "b c", 'd"']),
]


class Psycopg(unittest.TestCase):
    def connect(self, **options):
        connection = psycopg.connect(os.environ["DATABASE_URL"], **options)
        self.addCleanup(connection.close)
        return connection

    def setUp(self):
        self.db = self.connect(autocommit=True)
        self.db.execute("DROP TABLE IF EXISTS t")
        self.db.execute("CREATE TABLE t (id int PRIMARY KEY, note text)")

    def ids(self):
        return [row[0] for row in self.db.execute("SELECT id FROM t ORDER BY id")]

    def test_values_survive_in_text_and_binary(self):
        columns = ", ".join(f"c{n} {kind}" for n, (kind, _) in enumerate(SAMPLES))
        self.db.execute(f"CREATE TABLE samples ({columns}, document jsonb)")
        values = [value for _, value in SAMPLES]
        document = {"a": [1, None]}
        for style in ("%s", "%t", "%b"):
            marks = ", ".join([style] * (len(values) + 1))
            self.db.execute(f"INSERT INTO samples VALUES ({marks})", [*values, Jsonb(document)])
        for binary in (False, True):
            rows = self.db.execute("SELECT * FROM samples", binary=binary).fetchall()
            self.assertEqual(rows, [(*values, document)] * 3)

    def test_errors_have_their_fields(self):
        self.db.execute("INSERT INTO t VALUES (1)")
        with self.assertRaises(errors.UniqueViolation) as caught:
            self.db.execute("INSERT INTO t VALUES (%s)", [1])
        found = caught.exception.diag
        self.assertEqual((found.constraint_name, found.table_name), ("t_pkey", "t"))
        with self.assertRaises(errors.UndefinedColumn) as caught:
            self.db.execute("SELECT 'é', nope FROM t")
        self.assertEqual(caught.exception.diag.statement_position, "13")

    def test_savepoints_and_prepared_statements(self):
        db = self.connect()
        with db.transaction():
            for n in range(10):
                db.execute("INSERT INTO t VALUES (%s)", [n])
                with self.assertRaises(errors.UniqueViolation), db.transaction():
                    db.execute("INSERT INTO t VALUES (%s)", [n + 100])
                    db.execute("INSERT INTO t VALUES (%s)", [n])
        db.execute("DELETE FROM t")
        db.rollback()
        self.assertEqual(self.ids(), list(range(10)))

    def test_a_pipeline_is_one_transaction(self):
        insert = "INSERT INTO t VALUES (%s)"
        with self.assertRaises(errors.UniqueViolation):
            self.db.cursor().executemany(insert, [[1], [2], [1], [3]])
        self.assertEqual(self.ids(), [])
        self.db.cursor().executemany(insert, [[n] for n in range(300)])
        self.assertEqual(self.ids(), list(range(300)))

    def test_copy(self):
        cursor = self.db.cursor()
        with cursor.copy("COPY t FROM STDIN") as copy:
            copy.write("1\ta\\tb\n2")
            copy.write("\t\\N\n")
        with cursor.copy("COPY t FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int4", "text"])
            copy.write_row([3, ""])
        with self.assertRaises(ZeroDivisionError), cursor.copy("COPY t FROM STDIN") as copy:
            copy.write_row([4, "never"])
            raise ZeroDivisionError
        with cursor.copy("COPY (SELECT * FROM t ORDER BY id) TO STDOUT (FORMAT binary)") as copy:
            copy.set_types(["int4", "text"])
            self.assertEqual(list(copy.rows()), [(1, "a\tb"), (2, None), (3, "")])

    def test_server_cursor(self):
        db = self.connect()
        with db.cursor("numbers") as cursor:
            cursor.execute("SELECT n FROM generate_series(1, %s::int) n", [20000])
            self.assertEqual(cursor.fetchmany(2), [(1,), (2,)])
            self.assertEqual(db.execute("SELECT count(*) FROM t").fetchone(), (0,))
            self.assertEqual(len(cursor.fetchall()), 19998)

    def test_cancel_and_timeout(self):
        done = threading.Event()

        def cancel():
            while not done.wait(0.1):
                self.db.cancel()

        canceller = threading.Thread(target=cancel)
        canceller.start()
        with self.assertRaises(errors.QueryCanceled):
            self.db.execute("SELECT pg_sleep(600)")
        done.set()
        canceller.join()
        db = self.connect(options="-c statement_timeout=200ms")
        with self.assertRaisesRegex(errors.QueryCanceled, "timeout"):
            db.execute("SELECT count(*) FROM generate_series(1, 3000) a, generate_series(1, 3000) b, generate_series(1, 3000) c")

    def test_time_zone_changes_are_announced(self):
        self.db.execute("SET TIME ZONE 'Asia/Tokyo'")
        self.assertEqual(self.db.info.parameter_status("TimeZone"), "Asia/Tokyo")

    def test_write_skew_is_refused(self):
        self.db.execute("INSERT INTO t VALUES (1, 'on call'), (2, 'on call')")
        doctors = [self.connect(), self.connect()]
        for doctor in doctors:
            doctor.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
            doctor.execute("SELECT count(*) FROM t WHERE note = 'on call'")
        doctors[0].execute("UPDATE t SET note = 'away' WHERE id = 1")
        doctors[0].commit()
        with self.assertRaises(errors.SerializationFailure):
            doctors[1].execute("UPDATE t SET note = 'away' WHERE id = 2")
            doctors[1].commit()


if __name__ == "__main__":
    unittest.main()
