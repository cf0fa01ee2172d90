//! Sequences at nodes that are cut off from the system shard, which the first replica group holds.

use crate::faults;
use crate::run::{CALM, Run, simulate};
use crate::world::sleep;
use henge_shard::ReplicaKind::Full;
use std::collections::BTreeSet;

const SECOND_GROUP: [usize; 3] = [3, 4, 5];
const CACHE: usize = 10_000;

async fn start(run: &Run) {
    run.init(&[Full; 3], 4).await;
    sleep(100).await;
    let table = format!(
        "CREATE TABLE event (tenant int, id int GENERATED ALWAYS AS IDENTITY (CACHE {CACHE}), PRIMARY KEY (tenant, id))"
    );
    ask(run, 0, &table).await.unwrap();
    run.join(2).await;
    run.settle().await.unwrap();
}

async fn ask(run: &Run, machine: usize, text: &str) -> Result<Vec<String>, String> {
    run.sql(machine, text.into(), None).await.unwrap().map_err(|error| error.code.to_string())
}

async fn draw(run: &Run, machine: usize, count: usize) -> Result<Vec<String>, String> {
    ask(run, machine, &format!("SELECT nextval('event_id_seq') FROM generate_series(1, {count})")).await
}

#[test]
fn a_node_goes_on_with_the_values_that_it_has_reserved_and_no_further() {
    simulate(1, CALM, |run| async move {
        start(&run).await;
        // The first block is nearly used up when the outage begins.
        let mut values = draw(&run, 3, CACHE - 10).await.unwrap();
        run.world.partition(&SECOND_GROUP);
        sleep(30_000).await;

        let mut inserted = 0;
        for tenant in 0..8 {
            match ask(&run, 3, &format!("INSERT INTO event (tenant) VALUES ({tenant}) RETURNING id")).await {
                Ok(id) => {
                    values.extend(id);
                    inserted += 1;
                }
                Err(code) => assert!(["57P03", "40003"].contains(&code.as_str()), "{code}"),
            }
        }
        assert!(inserted > 0, "the second group holds about half of the rows");
        values.extend(draw(&run, 0, 100).await.unwrap());
        values.extend(draw(&run, 3, CACHE + 2).await.unwrap());
        assert_eq!(draw(&run, 3, 1).await.unwrap_err(), "57P03");

        faults::mend(&run.world);
        run.settle().await.unwrap();
        values.extend(draw(&run, 3, 100).await.unwrap());
        assert_eq!(BTreeSet::from_iter(&values).len(), values.len());
    })
    .unwrap();
}

#[test]
fn a_node_that_is_cut_off_gives_no_value_from_before_a_setval() {
    simulate(1, CALM, |run| async move {
        start(&run).await;
        let set = "SELECT setval('event_id_seq', 500000)";
        assert_eq!(draw(&run, 3, 1).await.unwrap(), ["1"]);
        run.world.partition(&SECOND_GROUP);
        assert_eq!(ask(&run, 0, set).await.unwrap_err(), "57P03");
        assert_eq!(draw(&run, 3, 1).await.unwrap(), ["2"]);

        faults::mend(&run.world);
        sleep(5000).await;
        run.settle().await.unwrap();
        ask(&run, 0, set).await.unwrap();
        run.world.partition(&SECOND_GROUP);
        assert_eq!(draw(&run, 3, 1).await.unwrap_err(), "57P03");

        faults::mend(&run.world);
        run.settle().await.unwrap();
        assert_eq!(draw(&run, 3, 1).await.unwrap(), ["500001"]);
    })
    .unwrap();
}
