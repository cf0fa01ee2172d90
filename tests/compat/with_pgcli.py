"""pgcli's completions and commands against the empty database whose URL is in DATABASE_URL."""

import os

from pgcli.completion_refresher import CompletionRefresher
from pgcli.pgcompleter import PGCompleter
from pgcli.pgexecute import PGExecute
from pgspecial.main import PGSpecial
from prompt_toolkit.document import Document

SCHEMA = """
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE DOMAIN code AS text;
CREATE TABLE author (id serial PRIMARY KEY, feeling mood DEFAULT 'glad');
CREATE TABLE book (author_id integer REFERENCES author, title text CHECK (title <> ''));
CREATE VIEW shelf AS SELECT title FROM book;
CREATE FUNCTION twice(number integer DEFAULT 1) RETURNS integer LANGUAGE sql AS 'SELECT number * 2'
"""
COMPLETIONS = {
    "SELECT * FROM aut": "author",
    "SELECT * FROM shelf WHERE tit": "title",
    "SELECT * FROM author JOIN book ON ": "book.author_id = author.id",
    "SELECT twi": "twice(",
    "SELECT 1::moo": "mood",
}
COMMANDS = {
    r"\l": "postgres",
    r"\dn": "public",
    r"\dt+": "book",
    r"\di": "author_pkey",
    r"\dv": "shelf",
    r"\ds": "author_id_seq",
    r"\df+": "twice",
    r"\dT": "mood",
    r"\dD": "code",
    r"\du": "henge",
    r"\dx": "plpgsql",
    r"\dp": "author",
    r"\d+ author": "book_author_id_fkey",
    r"\d author_id_seq": "last_value",
    r"\sf twice": "number * 2",
}

executor, special = PGExecute(dsn=os.environ["DATABASE_URL"]), PGSpecial()


def run(text: str) -> str:
    return str([(list(rows or ()), status) for _, rows, _, status, *_ in executor.run(text, special)])


run(SCHEMA)
completer = PGCompleter(smart_completion=True, pgspecial=special)
for refresh in CompletionRefresher.refreshers.values():
    refresh(completer, executor)
for typed, wanted in COMPLETIONS.items():
    offered = [completion.text for completion in completer.get_completions(Document(typed), None)]
    assert any(text.startswith(wanted) for text in offered), (typed, offered)
for command, wanted in COMMANDS.items():
    assert wanted in run(command), (command, run(command))
