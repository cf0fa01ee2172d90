//! Schema changes side by side, in several databases, while leaders change.
//!
//! `HENGE_SEEDS=100..200` chooses the seeds of `any_seed_keeps_each_migration_whole`.

use crate::bank::Rows;
use crate::faults;
use crate::run::{CALM, Run, climate_of, simulate};
use crate::world::sleep;
use futures::future::join_all;
use henge_base::{Oid, Result, SqlState};
use henge_catalog::{Catalog, FIRST_USER_OID, Object};
use henge_shard::ReplicaKind::Full;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;

const DATABASES: [&str; 3] = ["henge", "second", "third"];

/// The rows that a script gave before it ended, and how it ended. That is `None` if its node died.
type Outcome = (Vec<String>, Option<Result<()>>);

async fn script(run: &Run, machine: usize, database: &'static str, text: String) -> Outcome {
    let Some(engine) = run.world.process(machine).and_then(|process| process.engine()) else { return (vec![], None) };
    let work = |_| async move {
        let mut rows = Rows::default();
        let result = async { engine.connect("henge", database, &[]).await?.run_script(&text, &mut rows).await }.await;
        (rows.0, Some(result))
    };
    run.world.on(machine, work).await.unwrap_or_default()
}

async fn start(run: &Run) {
    run.init(&[Full; 3], 4).await;
    sleep(100).await;
    for database in &DATABASES[1..] {
        run.sql(0, format!("CREATE DATABASE {database}"), None).await.unwrap().unwrap();
    }
}

struct Migration {
    database: &'static str,
    name: String,
    /// If it is known.
    has_committed: Option<bool>,
    began_and_ended: [std::time::Duration; 2],
}

/// It makes two tables, and may grant to a role that others drop and make again.
async fn migrate(run: &Run, name: String) -> Migration {
    let world = &run.world;
    let (database, began) = (world.one_of(&DATABASES), world.now());
    let level = world.one_of(&["SERIALIZABLE", "READ COMMITTED"]);
    let extra = world.one_of(&[
        String::new(),
        String::new(),
        format!("GRANT SELECT ON a{name} TO guest;"),
        format!("CREATE ROLE r{name};"),
        format!("SAVEPOINT s; DROP TABLE a{name}; CREATE TABLE undone (n int); ROLLBACK TO s;"),
    ]);
    let text = format!(
        "BEGIN ISOLATION LEVEL {level};
         CREATE TABLE a{name} (id serial PRIMARY KEY, tag text UNIQUE); INSERT INTO a{name} (tag) VALUES ('{name}');
         {extra} SELECT pg_sleep({});
         CREATE TABLE b{name} (tag text REFERENCES a{name} (tag)); INSERT INTO b{name} VALUES ('{name}'); COMMIT",
        world.one_of(&[0.0, 0.1, 1.5]),
    );

    let has_committed = match script(run, world.pick(world.machines()), database, text).await.1 {
        Some(Ok(())) => Some(true),
        Some(Err(error)) if error.code.as_str() != "40003" => {
            let expected = ["40001", "40P01", "57P03", "72000", "55P03", "42704", "3D000"];
            assert!(expected.contains(&error.code.as_str()), "{name}: {error:?}");
            Some(false)
        }
        _ => None,
    };
    Migration { database, name, has_committed, began_and_ended: [began, world.now()] }
}

/// A session that changes only its temporary tables, and so takes no database's lock.
async fn report(run: &Run) {
    let world = &run.world;
    let text = format!(
        "BEGIN ISOLATION LEVEL {};
         CREATE TEMP TABLE kept (id serial PRIMARY KEY, n int); INSERT INTO kept (n) VALUES (7); SELECT pg_sleep({});
         CREATE TEMP TABLE brief ON COMMIT DROP AS SELECT n FROM kept; COMMIT;
         TRUNCATE kept; INSERT INTO kept (n) VALUES (8); SELECT sum(n) FROM kept",
        world.one_of(&["SERIALIZABLE", "READ COMMITTED"]),
        world.one_of(&[0.0, 0.1, 1.5]),
    );
    if let (rows, Some(Ok(()))) = script(run, world.pick(world.machines()), world.one_of(&DATABASES), text).await {
        assert_eq!(rows.last().map(String::as_str), Some("8"));
    }
}

/// No id is used twice, and no grant is to a role that has gone.
fn check_catalog(catalog: &Catalog) {
    let mut ids = BTreeSet::new();
    for object in catalog.objects() {
        let mut own = BTreeSet::<Oid>::from([object.id()]);
        if let Object::Table(table) = object {
            own.extend(table.storage_ids().chain(table.constraints.iter().map(|constraint| constraint.id)));
        }
        assert!(own.into_iter().all(|id| id < catalog.next_id() && ids.insert(id)), "{object:?}");
        let mut grantees = object.access().into_iter().flat_map(|(_, grants)| grants).map(|grant| grant.grantee);
        assert!(grantees.all(|role| role < FIRST_USER_OID || catalog.role(role).is_some()), "{object:?}");
    }
}

async fn check(run: &Arc<Run>, migrations: &[Migration]) {
    let world = &run.world;
    faults::mend(world);
    sleep(5000).await;
    run.settle().await.unwrap();

    // Temporary schemas go, even those of sessions that died with their nodes.
    let current = |node: henge_shard::Node| async move { node.db().unwrap().current_catalog().await.unwrap() };
    for seconds in 0.. {
        let catalog = Catalog::of(world.on(0, current).await.unwrap().metadata.clone());
        check_catalog(&catalog);
        if catalog.temporary_schemas().next().is_none() {
            break;
        }
        assert!(seconds < 120, "a temporary schema has outlived its session");
        sleep(1000).await;
    }

    // One node reads its whole catalog anew, and the others have theirs from a series of changes.
    world.crash(0);
    world.start(0);
    run.settle().await.unwrap();
    let mut catalogs = Vec::new();
    for machine in world.machines() {
        catalogs.push(Catalog::of(world.on(machine, current).await.unwrap().metadata.clone()));
    }
    assert!(catalogs.iter().all(|catalog| catalog.objects().eq(catalogs[0].objects())));
    check_catalog(&catalogs[0]);

    for Migration { database, name, has_committed, .. } in migrations {
        let count = |prefix| catalogs[0].tables().filter(|table| table.name == format!("{prefix}{name}")).count();
        assert!(count("a") == count("b") && has_committed.is_none_or(|it| count("a") == usize::from(it)), "{name}");
        if count("a") > 0 {
            let both = format!("SELECT tag FROM a{name} UNION ALL SELECT tag FROM b{name}");
            assert_eq!(script(run, 1, database, both).await.0, [name.as_str(); 2]);
        }
    }
    assert!(catalogs[0].tables().all(|table| table.name != "undone"));
}

/// Returns how many migrations committed while one in another database was under way that also committed.
fn mixed_run(seed: u64) -> usize {
    let migrations = &Mutex::new(Vec::new());
    simulate(seed, climate_of(seed), |run| async move {
        start(&run).await;
        if seed % 2 == 1 {
            run.join(2).await;
        }
        let (run, world) = (&run, &run.world);
        let migrator = async |client| {
            for number in 0..5 {
                let migration = migrate(run, format!("{client}_{number}")).await;
                migrations.lock().push(migration);
                sleep(world.pick(0..600)).await;
            }
        };
        let role_changer = async {
            for text in ["CREATE ROLE guest", "DROP ROLE guest"].repeat(5) {
                script(run, world.pick(world.machines()), world.one_of(&DATABASES), text.into()).await;
                sleep(world.pick(0..1000)).await;
            }
        };
        let reporter = async |_| {
            for _ in 0..3 {
                report(run).await;
                sleep(world.pick(0..1500)).await;
            }
        };
        let tormentor = async {
            faults::torment(world, faults::ALL, 4).await;
            faults::mend(world);
        };
        futures::join!(join_all((0..4).map(migrator)), join_all((0..2).map(reporter)), role_changer, tormentor);
        let all = std::mem::take(&mut *migrations.lock());
        check(run, &all).await;
        *migrations.lock() = all;
    })
    .unwrap();

    let mut committed = migrations.lock();
    committed.retain(|migration| migration.has_committed == Some(true));
    let lies_within = |inner: &Migration, outer: &Migration| {
        let ([began, ended], [outer_began, outer_ended]) = (inner.began_and_ended, outer.began_and_ended);
        inner.database != outer.database && outer_began < began && ended < outer_ended
    };
    committed.iter().filter(|inner| committed.iter().any(|outer| lies_within(inner, outer))).count()
}

#[test]
fn any_seed_keeps_each_migration_whole() {
    assert!(crate::seeds(0..2).map(mixed_run).sum::<usize>() > 0, "no migrations ran side by side");
}

/// The seed abandons a schema change whose primary group is in a shard that an interrupted move has left frozen.
#[test]
fn a_frozen_shard_is_taken_while_the_catalog_waits_for_it() {
    mixed_run(4847);
}

#[test]
fn a_new_leader_may_give_out_an_open_transactions_ids_but_only_one_commits_them() {
    let clashes = &Mutex::new(0);
    for victim in 0..3 {
        simulate(1, CALM, |run| async move {
            start(&run).await;
            let create = "BEGIN; CREATE TABLE t (n int); SELECT 't'::regclass::oid";
            let slow = script(&run, (victim + 1) % 3, "henge", format!("{create}; SELECT FROM pg_sleep(20); COMMIT"));
            let quick = async {
                sleep(1000).await;
                run.world.crash(victim);
                sleep(8000).await;
                script(&run, (victim + 2) % 3, "second", format!("{create}; COMMIT")).await
            };
            let ((slow_rows, slow), (quick_rows, quick)) = futures::join!(slow, quick);

            quick.unwrap().unwrap();
            if slow_rows[0] == quick_rows[0] {
                *clashes.lock() += 1;
                assert_eq!(slow.unwrap().unwrap_err().code, SqlState::SERIALIZATION_FAILURE);
            }
            check(&run, &[]).await;
        })
        .unwrap();
    }
    assert!(*clashes.lock() > 0, "no leader was lost");
}
