"""SQLAlchemy's ORM and reflection against the empty database whose URL is in DATABASE_URL."""

import datetime
import decimal
import os
import unittest

import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.dialects import postgresql


class Base(orm.DeclarativeBase):
    pass


class Author(Base):
    __tablename__ = "author"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    name: orm.Mapped[str] = orm.mapped_column(sa.String(40), unique=True)
    joined: orm.Mapped[datetime.datetime] = orm.mapped_column(server_default=sa.func.now())
    books: orm.Mapped[list["Book"]] = orm.relationship(cascade="all, delete-orphan", order_by="Book.title")


class Book(Base):
    __tablename__ = "book"
    __table_args__ = (sa.CheckConstraint("price > 0", name="priced"), {"comment": "In print"})
    id: orm.Mapped[int] = orm.mapped_column(sa.Identity(), primary_key=True)
    author_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("author.id", ondelete="CASCADE"), index=True)
    title: orm.Mapped[str] = orm.mapped_column(sa.Text)
    price: orm.Mapped[decimal.Decimal] = orm.mapped_column(sa.Numeric(6, 2))
    details: orm.Mapped[dict] = orm.mapped_column(postgresql.JSONB, default=dict)


class SqlAlchemy(unittest.TestCase):
    def setUp(self):
        url = sa.make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg")
        self.engine = sa.create_engine(url, pool_pre_ping=True)
        self.addCleanup(self.engine.dispose)
        Base.metadata.drop_all(self.engine)
        Base.metadata.create_all(self.engine)

    def test_orm(self):
        with orm.Session(self.engine) as session:
            for n, name in enumerate(["ann", "bob", "cy"]):
                books = [Book(title=f"{name} {k}", price=k + 1, details={"part": k}) for k in range(n)]
                session.add(Author(name=name, books=books))
            session.commit()
            with self.assertRaises(sa.exc.IntegrityError), session.begin_nested():
                session.add(Author(name="ann"))
            totals = sa.select(Author.name, sa.func.sum(Book.price)).outerjoin(Author.books).group_by(Author.id)
            self.assertEqual(session.execute(totals.order_by(Author.id)).all(), [("ann", None), ("bob", 1), ("cy", 3)])
            sequels = sa.select(Author).where(Author.books.any(Book.details["part"].as_integer() == 1))
            author = session.scalars(sequels.options(orm.selectinload(Author.books)).with_for_update()).one()
            self.assertEqual([book.title for book in author.books], ["cy 0", "cy 1"])
            session.delete(author)
            upsert = postgresql.insert(Author).values(name="bob")
            session.execute(upsert.on_conflict_do_update(index_elements=["name"], set_={"name": "rob"}))
            session.commit()
            self.assertEqual(session.scalars(sa.select(Author.name).order_by(Author.name)).all(), ["ann", "rob"])

    def test_reflection(self):
        inspector = sa.inspect(self.engine)
        self.assertEqual(sorted(inspector.get_table_names()), ["author", "book"])
        columns = inspector.get_columns("book")
        kinds = [str(column["type"]) for column in columns]
        self.assertEqual(kinds, ["INTEGER", "INTEGER", "TEXT", "NUMERIC(6, 2)", "JSONB"])
        self.assertEqual(columns[0]["identity"]["start"], 1)
        self.assertEqual(inspector.get_pk_constraint("book")["constrained_columns"], ["id"])
        [key] = inspector.get_foreign_keys("book")
        self.assertEqual((key["referred_table"], key["options"]), ("author", {"ondelete": "CASCADE"}))
        self.assertEqual([index["column_names"] for index in inspector.get_indexes("book")], [["author_id"]])
        self.assertEqual([it["name"] for it in inspector.get_unique_constraints("author")], ["author_name_key"])
        self.assertEqual([it["name"] for it in inspector.get_check_constraints("book")], ["priced"])
        self.assertEqual(inspector.get_table_comment("book"), {"text": "In print"})
        reflected = sa.MetaData()
        reflected.reflect(self.engine)
        self.assertEqual(reflected.tables["author"].c.name.type.length, 40)


if __name__ == "__main__":
    unittest.main()
