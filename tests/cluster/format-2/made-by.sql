-- These statements were run on the one node whose data directory lies beside this file.
-- It was killed and restarted before the last two, which are therefore only in its log, and killed after them.
-- The backup is of another such node: a whole one before the last two statements, and an increment after them.
CREATE TABLE owner (id int PRIMARY KEY, name text UNIQUE, tags text[]) ENTITY GROUP ROOT;
CREATE TABLE item (id int, number serial, price numeric(8, 2) CHECK (price > 0), seen timestamptz, notes jsonb,
  PRIMARY KEY (id, number)) IN TABLE owner, ENTITY GROUP KEY (id) REFERENCES owner;
CREATE LOCAL INDEX item_by_time ON item (id, seen DESC) STORING (price);
CREATE GLOBAL INDEX owner_by_tag ON owner (tags);
CREATE QUEUE memo (id int, body text) ENTITY GROUP KEY (id) REFERENCES owner;
CREATE VIEW worth AS SELECT name, sum(price) AS total FROM owner JOIN item USING (id) GROUP BY name;
INSERT INTO owner VALUES (1, 'Zoë', '{a,b}'), (2, 'Ravi', '{b}');
INSERT INTO item (id, price, seen, notes) VALUES (1, 1.50, '2026-01-02 03:04:05Z', '{"k": [1]}'), (2, 7, NULL, NULL);
UPDATE item SET price = 2.25 WHERE id = 1;
INSERT INTO memo VALUES (2, 'hello');
