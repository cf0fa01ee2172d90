-- Every way that a table or an index can be placed. The names are such that a dump adds keys in an awkward order.

CREATE SCHEMA placed;
SET search_path = placed;

-- Declared.
CREATE TABLE users (user_id bigint PRIMARY KEY, name text) ENTITY GROUP ROOT;
CREATE TABLE photos (user_id bigint, photo_id bigint, url text, tags text[], PRIMARY KEY (user_id, photo_id DESC))
    IN TABLE users, ENTITY GROUP KEY (user_id) REFERENCES users ON DELETE CASCADE;
CREATE TABLE visits (user_id bigint, page text) ENTITY GROUP KEY (user_id) REFERENCES users;
CREATE TABLE settings (user_id bigint PRIMARY KEY REFERENCES users) ENTITY GROUP ROOT;
CREATE UNIQUE LOCAL INDEX photos_by_url ON photos (url, user_id);
CREATE LOCAL INDEX photos_by_tag ON photos (user_id, tags) STORING (url);
CREATE GLOBAL INDEX photos_spread ON photos (user_id, url);
CREATE GLOBAL INDEX photos_lagging ON photos (url) WITH (consistency = 'eventual');
CREATE INDEX photos_plain ON photos (user_id, url DESC);
ALTER TABLE users ADD CONSTRAINT by_name UNIQUE (name DESC);
INSERT INTO users VALUES (1, 'ann'), (2, 'bob');
INSERT INTO photos VALUES (1, 1, 'a', '{x,y}'), (1, 2, 'b', '{}'), (2, 1, 'a', NULL);
INSERT INTO visits VALUES (1, 'home'), (1, 'home');

-- Following from the keys: "c" is a child of "z_a", which keeps "b" from being one of its own.
CREATE TABLE z_a (a integer PRIMARY KEY);
CREATE TABLE c (a integer REFERENCES z_a, c integer, PRIMARY KEY (a, c));
CREATE TABLE b (a integer, c integer, b integer, PRIMARY KEY (a, c, b), FOREIGN KEY (a, c) REFERENCES c);

-- Adopted, at two levels, with a link that was chosen and a table that is kept out.
CREATE TABLE org (id integer PRIMARY KEY);
CREATE TABLE task (id integer PRIMARY KEY, org_id integer NOT NULL REFERENCES org);
CREATE TABLE member (org_id integer REFERENCES org, name text, PRIMARY KEY (org_id, name));
CREATE TABLE comment (id integer PRIMARY KEY, task_id integer NOT NULL REFERENCES task, z_about integer REFERENCES task);
CREATE TABLE attachment (id integer PRIMARY KEY, org_id integer NOT NULL REFERENCES org, comment_id integer NOT NULL REFERENCES comment);
CREATE TABLE billing (id integer PRIMARY KEY, org_id integer NOT NULL REFERENCES org) WITH (entity_group_root = true);
CREATE TABLE event (task_id integer NOT NULL REFERENCES task, what text);
ALTER TABLE org SET (entity_group_adopt = true);
ALTER TABLE attachment SET (entity_group_key = 'comment_id');
CREATE LOCAL INDEX comment_by_subject ON comment (z_about);
CREATE INDEX comment_by_task ON comment (task_id);
INSERT INTO org VALUES (1), (2);
INSERT INTO task VALUES (10, 1), (20, 2);
INSERT INTO member VALUES (1, 'ann');
INSERT INTO comment VALUES (100, 10, 20), (200, 20, NULL);
INSERT INTO attachment VALUES (1000, 2, 100);
INSERT INTO billing VALUES (1, 1);
INSERT INTO event VALUES (10, 'opened');

-- Queues, one with a handler.
CREATE QUEUE invite (user_id bigint, body text DEFAULT 'hi' CHECK (body <> '')) ENTITY GROUP KEY (user_id) REFERENCES users;
CREATE QUEUE chore (user_id bigint, page text) ENTITY GROUP KEY (user_id) REFERENCES users ON DELETE CASCADE;
CREATE FUNCTION do_chore() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO placed.visits VALUES (NEW.user_id, NEW.page);
    RETURN NULL;
END $$;
CREATE TRIGGER handler BEFORE INSERT ON chore FOR EACH ROW EXECUTE FUNCTION do_chore();
GRANT INSERT ON invite TO clerk;
INSERT INTO invite VALUES (1, 'third by name, first in line'), (1, 'second'), (1, 'a last one'), (9, 'for no one');
