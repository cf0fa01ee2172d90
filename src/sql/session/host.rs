//! The functions and system tables that wait, or that need the session.

use super::handle::{Endpoints, SessionHandle, SessionInfo};
use super::transaction::read_only_error;
use super::{advisory, sizes};
use crate::execute::{Context, Host, Row};
use crate::statistics::collector::Changes;
use crate::{history, system};
use futures::future::BoxFuture;
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{Catalog, Privilege};
use henge_value::{DataType, Value};
use std::time::Duration;

impl Host for SessionHandle {
    fn note_changes(&self, table: Oid, changes: Changes) {
        self.written.lock().note(table, changes);
    }

    fn call<'a>(&'a self, name: &'a str, arguments: &'a [Value], context: &'a Context) -> BoxFuture<'a, Result<Value>> {
        Box::pin(async move {
            match (name, arguments) {
                ("set_config", [Value::Text(setting), text, local]) => {
                    let text = if text.is_null() { None } else { Some(text.as_str()?) };
                    if context.session.calls.depth > 0 || context.session.calls.is_definer {
                        context.session.calls.require_settable(&setting.to_lowercase())?;
                    }
                    let mut settings = self.settings.lock();
                    settings.set_within_statement(setting, text, local.is_true(), &context.session.catalog)?;
                    Ok(Value::text(settings.current().text(setting)))
                }
                ("pg_notify", [channel, payload]) => self.notify_function(channel, payload),
                _ if arguments.iter().any(Value::is_null) => Ok(Value::Null),
                ("nextval" | "next identity" | "setval" | "currval", [Value::Int(sequence), rest @ ..]) => {
                    self.sequence_function(name, *sequence as Oid, rest, context).await.map(Value::Int)
                }
                ("current of", [cursor, table, Value::Int(place)]) => {
                    self.cursors.lock().current_key(cursor.as_str()?, table, *place as usize)
                }
                ("pg_sequence_last_value", [Value::Int(id)]) => {
                    let state = system::sequence_state(*id as Oid, &context.session, &self.engine.0.sequences).await?;
                    Ok(state.is_called.then_some(state.last_value).into())
                }
                ("pg_export_snapshot", []) => {
                    Ok(format!("{}{}", super::settings::SNAPSHOT_PREFIX, context.txn.read_timestamp().await?.0).into())
                }
                ("lastval", []) => self.last_sequence_value(context).await.map(Value::Int),
                ("pg_sleep", [Value::Float(seconds)]) => {
                    tokio::time::sleep(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)).await;
                    Ok(Value::text(""))
                }
                ("txid_current" | "pg_current_xact_id", []) => Ok(Value::Int(context.txn.id().0 as i64)),
                ("current_query", []) => Ok(self.activity.lock().text_as_sent().into()),
                ("inet_client_addr" | "inet_client_port" | "inet_server_addr" | "inet_server_port", []) => {
                    let Some(Endpoints { client, server }) = self.endpoints.get() else { return Ok(Value::Null) };
                    let end = if name.starts_with("inet_client") { client } else { server };
                    match name.ends_with("port") {
                        true => Ok(Value::Int(end.port().into())),
                        false => {
                            Value::parse_text(&end.ip().to_canonical().to_string(), DataType::INET, &*context.session)
                        }
                    }
                }
                ("pg_cancel_backend" | "pg_terminate_backend", [Value::Int(id)]) => {
                    self.signal(*id as i32, name == "pg_terminate_backend", context).map(Value::Bool)
                }
                ("pg_stat_statements_reset", []) if context.session.catalog.is_superuser(context.session.role) => {
                    self.engine.reset_statements().await;
                    Ok(Value::text(""))
                }
                ("pg_stat_statements_reset", []) => {
                    Err(err!(INSUFFICIENT_PRIVILEGE, "only a superuser may call {name}"))
                }
                (
                    "pg_relation_size"
                    | "pg_table_size"
                    | "pg_indexes_size"
                    | "pg_total_relation_size"
                    | "pg_database_size",
                    [object],
                ) => Box::pin(sizes::size(name, object, context)).await,
                ("henge.position", _) => history::position(arguments, context).await,
                _ if name.contains("_advisory_") => {
                    let claims = self.advisory_locks.lock().claims_made;
                    let outcome = advisory::call(self, &context.txn, name, arguments).await?;
                    if context.session.calls.depth > 0 && self.advisory_locks.lock().claims_made > claims {
                        context.txn.see_past_lock().await?;
                    }
                    Ok(outcome)
                }
                _ => Err(Error::unsupported(name)),
            }
        })
    }

    fn rows<'a>(
        &'a self,
        name: &'a str,
        arguments: &'a [Value],
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(async move {
            match (name.split_once('.'), self.engine.0.hosted_tables.get()) {
                (Some((schema, table @ ("sessions" | "pg_stat_activity"))), _) => {
                    Ok(self.sessions(schema, table, context))
                }
                (Some(("pg_catalog", "pg_prepared_statements")), _) => Ok(self.prepared_rows()),
                (Some(("pg_catalog", "pg_locks")), _) => self.lock_rows().await,
                (Some(("pg_catalog", "pg_stat_database")), _) => Ok(self.database_rows(context)),
                (Some(("henge", "sequence_state")), _) => self.sequence_row(arguments, context).await,
                (Some(("henge", "messages_on_their_way")), _) => {
                    Box::pin(super::introspection::waiting_messages(arguments, context)).await
                }
                (Some(("pg_catalog", "pg_sequences")), _) => {
                    system::sequence_rows(&context.session, &self.engine.0.sequences).await
                }
                (Some(("pg_catalog", "pg_stat_statements")), _) => {
                    Ok(self.engine.statement_rows(&context.session).await)
                }
                (Some(("pg_catalog", "pg_stats")), _) => {
                    self.engine.0.statistics.load(&self.engine.0.db, henge_entity::ReadMode::Current).await?;
                    Ok(system::statistics_rows(&context.session))
                }

                (Some(("henge", "progress")), _) => Ok(self.engine.progress_rows(&context.session)),
                (Some(("henge", "verify_indexes")), _) => crate::write::verify_indexes(context).await,
                (Some(("henge", "plan_entity_group")), _) => crate::ddl::plan_entity_group(arguments, context),
                _ if name == "pg_listening_channels" => Ok(self.listening_channels()),
                (Some(("henge", "entity_groups")), _) => crate::tenant::entity_groups(arguments, context).await,
                (Some(("henge", "erasures")), _) => crate::erasure::erasures(context).await,
                (Some(("henge", "log")), _) => history::log(arguments, context).await,
                (_, Some(tables)) => {
                    context.session.require_unconfined(&format!("read {name}"))?;
                    tables.rows(name, context).await
                }
                (_, None) => Err(Error::unsupported(format!("{name} outside a server"))),
            }
        })
    }
}

impl SessionHandle {
    async fn sequence_function(&self, name: &str, id: Oid, arguments: &[Value], context: &Context) -> Result<i64> {
        let (catalog, role) = (&context.session.catalog, context.session.role);
        // A sequence stands outside transactions, so one that has an older catalog still uses it as it is now.
        let is_here = |known: &&Catalog| known.database_of(id) == Some(context.session.database);
        let Some(sequence) = [catalog.present(), catalog].into_iter().filter(is_here).find_map(|it| it.sequence(id))
        else {
            let relation = catalog.relation(id).map_or(id.to_string(), |relation| relation.name().to_owned());
            return Err(err!(WRONG_OBJECT_TYPE, "\"{relation}\" is not a sequence"));
        };
        match name {
            // The privilege to insert the row covers its identity column.
            "next identity" => {}
            "nextval" | "currval" if catalog.has_privilege(role, id, Privilege::Usage) => {}
            "currval" => catalog.check_privilege(role, id, Privilege::Select)?,
            _ => catalog.check_privilege(role, id, Privilege::Update)?,
        }
        if name == "currval" {
            return self.sequence_values.lock().current.get(&id).copied().ok_or_else(|| {
                let name = &sequence.name;
                err!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "currval of sequence \"{name}\" is not yet defined in this session"
                )
            });
        }
        if self.values().read_only {
            return Err(read_only_error(&format!("{name}()")));
        }
        let sequences = &self.engine.0.sequences;
        let Some(value) = arguments.first() else {
            let value = sequences.next(sequence, &context.txn).await?;
            let mut values = self.sequence_values.lock();
            values.current.insert(id, value);
            values.last_advanced = Some(id);
            return Ok(value);
        };
        let (value, is_called) = (value.as_int()?, arguments.get(1).is_none_or(Value::is_true));
        sequences.set(sequence, value, is_called, &context.txn).await?;
        if is_called {
            self.sequence_values.lock().current.insert(id, value);
        }
        Ok(value)
    }

    /// `lastval` is `currval` of the sequence that the session last advanced, as long as that exists.
    async fn last_sequence_value(&self, context: &Context) -> Result<i64> {
        let last = self.sequence_values.lock().last_advanced;
        let id = last.filter(|id| context.session.catalog.sequence(*id).is_some());
        let undefined = || err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "lastval is not yet defined in this session");
        self.sequence_function("currval", id.ok_or_else(undefined)?, &[], context).await
    }

    fn signal(&self, id: i32, terminate: bool, context: &Context) -> Result<bool> {
        if id != self.id {
            context.session.require_unconfined("signal another session")?;
        }
        let Some(target) = self.engine.session(id) else {
            self.notice("WARNING", err!(WARNING, "PID {id} is not a session on this node"));
            return Ok(false);
        };
        let (catalog, role) = (&context.session.catalog, context.session.role);
        let outranked = catalog.is_superuser(target.user.id) && !catalog.is_superuser(role);
        if outranked || !catalog.has_privileges_of(role, target.user.id) {
            return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied to signal another role's session"));
        }
        if terminate {
            target.terminate(err!(ADMIN_SHUTDOWN, "terminating connection due to administrator command"));
        } else {
            target.cancel();
        }
        Ok(true)
    }

    /// This node's sessions, of the roles whose privileges the asker has.
    fn sessions(&self, schema: &str, table: &str, context: &Context) -> Vec<Row> {
        let columns = system::find_table(schema, table).map_or(&[][..], |table| &table.columns);
        let mut sessions = self.engine.sessions();
        sessions.retain(|session| context.session.catalog.has_privileges_of(context.session.role, session.user_id));
        // Another session of the same role may be another tenant's.
        sessions.retain(|session| context.session.entity_group.is_none() || session.id == self.id);
        sessions.iter().map(|session| columns.iter().map(|(name, _)| session_column(session, name)).collect()).collect()
    }
}

fn session_column(session: &SessionInfo, column: &str) -> Value {
    match column {
        "pid" => Value::Int(session.id.into()),
        "datid" => Value::Int(session.database_id.into()),
        "usesysid" => Value::Int(session.user_id.into()),
        "datname" | "database" => Value::text(&session.database),
        "usename" | "role" => Value::text(&session.user),
        "application_name" => Value::text(&session.application),
        "state" => Value::text(session.state),
        "query" => Value::text(&session.query),
        "backend_type" => Value::text("client backend"),
        "backend_start" => Value::from_unix_micros(session.connected_micros),
        "xact_start" => session.transaction_micros.map_or(Value::Null, Value::from_unix_micros),
        "query_start" => session.statement_micros.map_or(Value::Null, Value::from_unix_micros),
        _ => Value::Null,
    }
}
