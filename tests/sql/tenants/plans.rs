//! What adoption is for: statements that stay in one entity group, under any concurrency.

use super::adopted_tracker;
use crate::harness::{Connection, engine};
use rand::prelude::*;

#[tokio::test]
async fn statements_within_a_tenant_are_one_group() {
    let mut connection = adopted_tracker(&engine().await).await;
    let joined = "FROM project p JOIN task t ON t.project = p.id JOIN remark r ON r.task = t.id";
    for (statement, is_one_group) in [
        ("SELECT * FROM remark WHERE id = 50".to_owned(), true),
        ("SELECT * FROM remark WHERE task = 50 ORDER BY id".to_owned(), true),
        (format!("SELECT r.body {joined} WHERE p.org = 5"), true),
        (format!("SELECT p.name {joined} JOIN org o ON o.id = p.org WHERE r.id = 50"), true),
        ("SELECT email FROM task t LEFT JOIN person u ON u.id = t.person WHERE t.project = 50".to_owned(), true),
        ("UPDATE remark SET body = 'x' WHERE id = 50".to_owned(), true),
        ("UPDATE task SET person = NULL WHERE project = 50".to_owned(), true),
        ("UPDATE remark SET task = 70 WHERE id = 50".to_owned(), false),
        ("SELECT * FROM remark WHERE id IN (50, 70)".to_owned(), false),
        ("SELECT * FROM task a, task b WHERE a.id = 50 AND b.id = 70".to_owned(), false),
        ("SELECT * FROM task a JOIN person u ON u.id = a.project WHERE a.id = 50".to_owned(), false),
        (format!("SELECT r.body {joined}"), false),
    ] {
        let plan = connection.text(&format!("EXPLAIN {statement}")).await;
        assert_eq!(plan.contains("Single entity group"), is_one_group, "{statement}\n{plan}");
    }
    let plan = connection.text(&format!("EXPLAIN SELECT r.body {joined} WHERE p.org = 5")).await;
    assert!(plan.contains("task_project_idx") && plan.contains("remark_task_idx"), "{plan}");
    let scopes = "SELECT scope FROM henge.indexes WHERE table_name = 'task' ORDER BY index_name";
    assert_eq!(connection.text(scopes).await, "local\nprimary\nlocal\nglobal");
}

fn random_write(random: &mut StdRng) -> String {
    let [tenant, other] = [(); 2].map(|()| *[5, 7].choose(random).unwrap());
    let [task, remark] = [(); 2].map(|()| random.random_range(1..5));
    match random.random_range(0..9) {
        0 => format!("UPDATE project SET org = {other} WHERE id = {tenant}0"),
        1 => format!("UPDATE task SET project = {other}0 WHERE id = {task}"),
        2 => format!("INSERT INTO task VALUES ({task}, {tenant}0, {other}0, 't', 'open') ON CONFLICT DO NOTHING"),
        3 => format!("INSERT INTO remark VALUES ({remark}, {task}, 'r') ON CONFLICT (id) DO UPDATE SET task = {task}"),
        4 => format!("DELETE FROM task WHERE id = {task}"),
        5 => format!("UPDATE person SET org = {other} WHERE id = {tenant}0"),
        6 => format!("UPDATE remark SET body = 'b' WHERE task = {task}"),
        7 => format!("UPDATE task SET person = {other}0 WHERE project = {tenant}0"),
        _ => "UPDATE task SET title = (title::int + 1)::text WHERE id = 50".to_owned(),
    }
}

/// Returns how often it counted up in task 50, which moves with its project.
async fn write_at_random(mut connection: Connection, seed: u64) -> u64 {
    let (mut random, mut counted) = (StdRng::seed_from_u64(seed), 0);
    let level = if seed.is_multiple_of(2) { "SERIALIZABLE" } else { "READ COMMITTED" };
    for _ in 0..60 {
        connection.text(&format!("BEGIN ISOLATION LEVEL {level}")).await;
        let mut counts = 0;
        for statement in [random_write(&mut random), random_write(&mut random), "COMMIT".to_owned()] {
            tokio::task::yield_now().await;
            match connection.query(&statement).await {
                Ok(answer) if statement.ends_with("id = 50") && statement.contains("title") => {
                    assert_eq!(answer.count, 1, "a row that moves is still found by its key");
                    counts += 1;
                }
                Ok(_) if statement == "COMMIT" => counted += counts,
                Ok(_) => {}
                Err(error) => {
                    let code = error.code.to_string();
                    assert!(["40001", "40P01", "23503"].contains(&code.as_str()), "{statement}: {error:?}");
                    connection.text("ROLLBACK").await;
                    break;
                }
            }
        }
    }
    counted
}

#[tokio::test]
async fn rows_stay_with_their_parents_while_both_levels_move_them() {
    for round in 0..std::env::var("HENGE_ADOPTION_SEEDS").map_or(2, |count| count.parse().unwrap()) {
        let engine = engine().await;
        let mut checker = adopted_tracker(&engine).await;
        checker.text("UPDATE task SET title = '0' WHERE id = 50").await;
        let mut writers = Vec::new();
        for seed in 4 * round..4 * round + 4 {
            writers.push(tokio::spawn(write_at_random(Connection::open(&engine).await, seed)));
        }
        let mut counted = 0;
        for writer in writers {
            counted += writer.await.unwrap();
        }

        assert_eq!(checker.text("SELECT title FROM task WHERE id = 50").await, counted.to_string());
        assert_eq!(checker.text("SELECT * FROM henge.verify_indexes()").await, "");
        for org in [5, 7] {
            // Adding zero keeps the joins off the indexes.
            let tasks = format!("SELECT t.id FROM task t JOIN project p ON p.id = t.project + 0 WHERE p.org = {org}");
            for (table, column) in [("task", "id"), ("remark", "task")] {
                let owned = format!("SELECT count(*) FROM {table} WHERE {column} + 0 IN ({tasks})");
                let logged =
                    format!("SELECT count(new) - count(old) FROM henge.log('org', {org}) WHERE table_name = '{table}'");
                assert_eq!(checker.text(&owned).await, checker.text(&logged).await, "round {round}: {table} of {org}");
            }
            let by_index = checker.text(&format!("SELECT count(*) FROM task WHERE person = {org}0")).await;
            assert_eq!(by_index, checker.text(&format!("SELECT count(*) FROM task WHERE person + 0 = {org}0")).await);
        }
    }
}
