//! What the scripts in `types/` cannot show of users' types.

use crate::harness::{Answer, Connection, engine};
use henge_value::Value;

#[tokio::test]
async fn a_parameter_is_not_stored_with_attributes_that_its_type_has_lost() {
    let engine = engine().await;
    let (mut writer, mut migrator) = (Connection::open(&engine).await, Connection::open(&engine).await);
    migrator.text("CREATE TYPE pair AS (a int, b text); CREATE TABLE holder (value pair)").await;
    let insert = writer.0.prepare("INSERT INTO holder VALUES ($1)", &[]).await.unwrap();
    let pair = Value::parse_text("(1,x)", insert.parameter_types[0], &writer.0.context()).unwrap();
    writer.0.run(&insert, vec![pair.clone()], &mut Answer::default()).await.unwrap();

    migrator.text("ALTER TYPE pair DROP ATTRIBUTE a").await;
    let refusal = writer.0.run(&insert, vec![pair], &mut Answer::default()).await.unwrap_err();
    assert_eq!(refusal.code.as_str(), "42804");
    assert_eq!(writer.text("SELECT (value).b FROM holder").await, "x");
}

#[tokio::test]
async fn a_plan_shows_labels_and_the_names_of_types() {
    let mut connection = Connection::open(&engine().await).await;
    connection.text("CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TABLE person (mood mood, note text)").await;
    let plan = connection.text("EXPLAIN SELECT 1 FROM person WHERE mood IN ('ok', note::mood)").await;
    assert!(plan.contains("'ok'") && plan.contains("::public.mood"), "{plan}");
}
