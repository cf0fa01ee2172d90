//! A bank in SQL: transfers between entity groups, with indexes, a queue, and schema changes under way.
//!
//! Every reader must see the same total. Each transfer is a request that is repeated across nodes until
//! it is answered, and sends a receipt; in the end each committed transfer must have one receipt.
//! Every third also sends a notice, whose handler sometimes fails, and must take effect once.

use crate::run::Run;
use crate::world::{millis, sleep};
use async_trait::async_trait;
use bytes::Bytes;
use henge_base::{Result, SqlState};
use henge_catalog::queue::waiting_groups;
use henge_sql::{Client, Reply, RequestId};
use henge_value::Value;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

const ACCOUNTS: u32 = 8;
const OPENING_BALANCE: u32 = 100;

const SCHEMA: &str = "
    CREATE TABLE account (id int PRIMARY KEY, balance int NOT NULL, code int, tags int[]) ENTITY GROUP ROOT;
    CREATE UNIQUE GLOBAL INDEX by_code ON account (code);
    CREATE GLOBAL INDEX by_balance ON account (balance) WITH (consistency = 'eventual');
    CREATE GLOBAL INDEX by_tag ON account (tags);
    CREATE QUEUE receipt (id int, transfer int) ENTITY GROUP KEY (id) REFERENCES account;
    CREATE TABLE filed (id int, number int, transfer int, PRIMARY KEY (id, number))
        IN TABLE account, ENTITY GROUP KEY (id) REFERENCES account;
    CREATE LOCAL INDEX filed_by_transfer ON filed (id, transfer);
    CREATE QUEUE notice (id int, transfer int) ENTITY GROUP KEY (id) REFERENCES account;
    CREATE TABLE handled (id int, transfer int, times int, PRIMARY KEY (id, transfer))
        IN TABLE account, ENTITY GROUP KEY (id) REFERENCES account;
    CREATE FUNCTION handle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO handled VALUES (NEW.id, NEW.transfer, 1)
            ON CONFLICT (id, transfer) DO UPDATE SET times = handled.times + 1;
        IF random() < 0.1 THEN RAISE 'unlucky'; END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER handle BEFORE INSERT ON notice FOR EACH ROW EXECUTE FUNCTION handle();";

#[derive(Default)]
pub struct Rows(pub Vec<String>);

#[async_trait]
impl Client for Rows {
    fn send(&mut self, reply: Reply<'_>) {
        if let Reply::Rows { columns, rows, context, .. } = reply {
            let text = |row: &Vec<_>| {
                Vec::from_iter(
                    row.iter().zip(columns).map(|(value, column)| Value::to_text(value, column.data_type, context)),
                )
            };
            self.0.extend(rows.iter().map(|row| text(row).join(" ")));
        }
    }

    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn copy_data(&mut self) -> Result<Option<Bytes>> {
        Ok(None)
    }
}

/// Whether each transfer committed, for those whose outcome is known.
#[derive(Default)]
pub struct Bank(Mutex<Option<BTreeMap<u32, bool>>>);

fn request_for(transfer: u32) -> RequestId {
    RequestId { id: u128::from(transfer).to_be_bytes(), placement: None, age: millis(0) }
}

impl Run {
    /// `None` if the node is down or dies.
    pub async fn sql(&self, machine: usize, text: String, request: Option<RequestId>) -> Option<Result<Vec<String>>> {
        let engine = self.world.process(machine)?.engine()?;
        let run = |_| async move {
            let (mut session, mut rows) = (engine.connect("henge", "henge", &[]).await?, Rows::default());
            request.into_iter().for_each(|request| session.set_request(request));
            session.run_script(&text, &mut rows).await.map(|()| rows.0)
        };
        self.world.on(machine, run).await
    }

    async fn sql_anywhere(&self, text: String, request: Option<RequestId>) -> Option<Result<Vec<String>>> {
        let result = self.sql(self.world.pick(self.world.machines()), text.clone(), request).await;
        if let Some(Err(error)) = &result {
            let expected = ["40001", "40P01", "40003", "57P03", "72000", "23505", "55P03"];
            // A node that is far behind has not heard of the tables yet.
            let is_behind = error.code == SqlState::UNDEFINED_TABLE && text.contains("snapshot");
            assert!(expected.contains(&error.code.as_str()) || is_behind, "{text}: {error:?}");
        }
        result
    }

    pub async fn open_bank(self: &Arc<Self>) {
        let accounts =
            format!("INSERT INTO account SELECT n, {OPENING_BALANCE}, n FROM generate_series(1, {ACCOUNTS}) n");
        self.sql(0, format!("{SCHEMA} {accounts}"), None).await.unwrap().unwrap();
        *self.bank.0.lock() = Some(BTreeMap::new());
        (0..2).for_each(|teller| self.spawn_client(self.clone().keep_transferring(teller)));
        self.spawn_client(self.clone().keep_auditing());
        self.spawn_client(self.clone().keep_meddling());
    }

    async fn keep_transferring(self: Arc<Self>, teller: u32) {
        for transfer in (1 + teller..).step_by(2).take_while(|_| !self.is_ending()) {
            let (from, to, amount) =
                (self.world.pick(1..=ACCOUNTS), self.world.pick(1..=ACCOUNTS), self.world.pick(1..30));
            let text = format!(
                "UPDATE account SET balance = balance - {amount} WHERE id = {from};
                 UPDATE account SET balance = balance + {amount} WHERE id = {to};
                 INSERT INTO receipt VALUES ({to}, {transfer});
                 INSERT INTO notice SELECT {to}, {transfer} WHERE {transfer} % 3 = 0"
            );
            // An impatient client sends the request again while the first is still running.
            let mut has_committed = false;
            for _ in 0..3 {
                let attempt =
                    tokio::time::timeout(millis(700), self.sql_anywhere(text.clone(), Some(request_for(transfer))));
                has_committed |= matches!(attempt.await, Ok(Some(Ok(_))));
                if has_committed && self.world.chance(0.8) {
                    break;
                }
            }
            let outcome = if has_committed { Some(true) } else { self.resolve(transfer).await };
            self.bank.0.lock().as_mut().unwrap().extend(outcome.map(|committed| (transfer, committed)));
            sleep(self.world.pick(1..60)).await;
        }
    }

    async fn resolve(&self, transfer: u32) -> Option<bool> {
        let machine = self.world.pick(self.world.machines());
        let engine = self.world.process(machine)?.engine()?;
        let resolved = self.world.on(machine, |_| async move { engine.resolve(request_for(transfer)).await });
        tokio::time::timeout(millis(1000), resolved).await.ok()??.ok()
    }

    async fn keep_auditing(self: Arc<Self>) {
        while !self.is_ending() {
            let halves = "SELECT sum(balance) FROM account WHERE id = 1; SELECT sum(balance) FROM account WHERE id > 1";
            let text = self.world.one_of(&[
                "SELECT sum(balance) FROM account".to_owned(),
                "SET henge.read_mode = 'snapshot'; SELECT sum(balance) FROM account".to_owned(),
                "SELECT sum(balance) FROM account WHERE code > 0".to_owned(),
                format!("BEGIN; {halves}; COMMIT"),
                format!("BEGIN READ ONLY; {halves}; COMMIT"),
            ]);
            if let Ok(Some(Ok(sums))) = tokio::time::timeout(millis(500), self.sql_anywhere(text.clone(), None)).await {
                let total: i64 = sums.iter().map(|sum| sum.parse::<i64>().unwrap()).sum();
                assert_eq!(total, i64::from(ACCOUNTS * OPENING_BALANCE), "{text}");
            }
            sleep(self.world.pick(10..150)).await;
        }
    }

    async fn keep_meddling(self: Arc<Self>) {
        for number in (0..).take_while(|_| !self.is_ending()) {
            let (id, code) = (self.world.pick(1..=ACCOUNTS), self.world.pick(1..=2 * ACCOUNTS));
            let text = match self.world.pick(0..12) {
                0 => "CREATE INDEX IF NOT EXISTS by_both ON account (balance, code)".to_owned(),
                1 => "DROP INDEX IF EXISTS by_both".to_owned(),
                2..6 => format!("UPDATE account SET code = {code}, tags = ARRAY[{id}, {code}] WHERE id = {id}"),
                _ => format!(
                    "WITH taken AS (DELETE FROM receipt WHERE id = {id} RETURNING transfer)
                     INSERT INTO filed SELECT {id}, {number} * 1000 + row_number() OVER (), transfer FROM taken"
                ),
            };
            tokio::time::timeout(millis(1000), self.sql_anywhere(text, None)).await.ok();
            sleep(self.world.pick(10..200)).await;
        }
    }

    pub async fn check_bank(&self, machine: usize) -> Result<(), String> {
        let Some(outcomes) = self.bank.0.lock().clone() else { return Ok(()) };
        let query = async |text: &str| {
            self.sql(machine, text.to_owned(), None).await.unwrap().map_err(|error| format!("{text}: {error}"))
        };
        // Delivery may still be retrying after the last fault.
        let waiting = || {
            self.world.on(machine, |node| async move {
                node.db()?.transact(|txn| async move { waiting_groups(&txn).await }).await
            })
        };
        let began = self.world.now();
        while !waiting().await.unwrap().is_ok_and(|senders| senders.is_empty()) {
            if self.world.now() > began + millis(60_000) {
                return Err("no progress: messages stay in their outboxes".into());
            }
            self.world.note(format_args!("messages are still on their way"));
            sleep(500).await;
        }
        let mut receipts = BTreeMap::<u32, usize>::new();
        for transfer in query("SELECT transfer FROM filed UNION ALL SELECT transfer FROM receipt").await? {
            *receipts.entry(transfer.parse().unwrap()).or_default() += 1;
        }
        let repeated = receipts.iter().find(|(_, count)| **count > 1).map(|(transfer, _)| transfer);
        let wrong = outcomes.iter().find(|(transfer, committed)| receipts.contains_key(transfer) != **committed);
        if let Some(transfer) = repeated.or(wrong.map(|(transfer, _)| transfer)) {
            return Err(format!(
                "transfer {transfer}, committed {:?}, has {:?} receipts",
                outcomes.get(transfer),
                receipts.get(transfer)
            ));
        }
        let handled = "SELECT transfer FROM handled, generate_series(1, times) UNION ALL SELECT transfer FROM notice_undeliverable ORDER BY 1";
        if !query(handled)
            .await?
            .into_iter()
            .eq(receipts.keys().filter(|transfer| *transfer % 3 == 0).map(u32::to_string))
        {
            return Err("a notice was not handled exactly once".into());
        }
        if query("SELECT sum(balance), count(DISTINCT code) FROM account").await?
            != [format!("{} {ACCOUNTS}", ACCOUNTS * OPENING_BALANCE)]
        {
            return Err("the total has changed, or a unique code is repeated".into());
        }
        query("SELECT * FROM henge.verify_indexes()").await?.into_iter().next().map_or(Ok(()), Err)
    }
}
