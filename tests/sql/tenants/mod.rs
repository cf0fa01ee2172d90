//! Adopted tables as tenants: their plans, sessions that are confined to one, and erasure.

mod erasure;
mod leaks;
mod plans;
mod sessions;

use crate::harness::Connection;

/// All the text of tenant 5 holds `five`, and that of tenant 7 `seven`. Tables have links of one, two and three steps.
const TRACKER: &str = "
    CREATE TABLE plan (id int PRIMARY KEY, name text);
    CREATE TABLE org (id int PRIMARY KEY, name text UNIQUE, plan int REFERENCES plan ON DELETE CASCADE);
    CREATE TABLE person (id int PRIMARY KEY, org int NOT NULL REFERENCES org ON DELETE CASCADE, email text UNIQUE);
    CREATE TABLE project (id int PRIMARY KEY, org int NOT NULL REFERENCES org ON DELETE CASCADE, name text);
    CREATE TABLE task (id int PRIMARY KEY, project int NOT NULL REFERENCES project ON DELETE CASCADE,
        person int REFERENCES person ON DELETE SET NULL, title text, state text);
    CREATE TABLE remark (id int PRIMARY KEY, task int NOT NULL REFERENCES task ON DELETE CASCADE, body text);
    CREATE INDEX ON task (project);
    CREATE INDEX ON task (person);
    CREATE INDEX ON task (state, title);
    CREATE INDEX ON remark (task);
    INSERT INTO plan VALUES (1, 'free');
    INSERT INTO org VALUES (5, 'org five', 1), (7, 'org seven', 1);
    INSERT INTO person VALUES (50, 5, 'ann@five'), (70, 7, 'bob@seven');
    INSERT INTO project VALUES (50, 5, 'project five'), (70, 7, 'project seven');
    INSERT INTO task VALUES (50, 50, 50, 'task five', 'open'), (70, 70, 70, 'task seven', 'open');
    INSERT INTO remark VALUES (50, 50, 'remark five'), (70, 70, 'remark seven')";

const ADOPT: &str = "ALTER TABLE org SET (entity_group_adopt = true)";

const ALL_TEXT: &str = "SELECT name FROM org UNION ALL SELECT email FROM person UNION ALL SELECT name FROM project
    UNION ALL SELECT title FROM task UNION ALL SELECT body FROM remark ORDER BY 1";

async fn adopted_tracker(engine: &henge_sql::Engine) -> Connection {
    let mut connection = Connection::open(engine).await;
    connection.text(TRACKER).await;
    connection.text(ADOPT).await;
    connection
}
