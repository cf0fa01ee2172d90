//! Entering and leaving a routine, and the node's store of parsed bodies.

use super::callee::TRIGGER_VARIABLES;
use super::{
    Callee, Caller, Calls, Fragment, KeptSettings, Locals, Runner, caller_of, is_as_now, sql_body, uses_tables,
};
use crate::bind::{Polymorphs, Shape};
use crate::execute::Context;
use crate::functions::{SessionContext, Volatility};
use crate::plpgsql::{self, Header, Interpreter, Program, Returns};
use crate::stack::Deep;
use crate::yielding::{LONG_TEXT_BYTES, run_blocking};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{DeclaredType, Routine, RoutineBody, RoutineKind, RoutineOptions};
use henge_entity::Txn;
use henge_value::{DataType, Value};
use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use smallvec::SmallVec;
use std::sync::Arc;

/// Calls within calls, triggers included.
const DEPTH_MAX: u16 = 1000;
const BODIES_MAX: usize = 2048;
const CONTEXT_BYTES_MAX: usize = 8 << 10;

enum Body {
    Sql(Vec<Fragment>),
    PlPgSql(Program),
}

/// A routine, the trigger that calls it or 0, and the types of its parameters. Each of those needs plans of its own.
type BodyKey = (Oid, Oid, SmallVec<[DataType; 4]>);

struct Parsed {
    routine: Arc<Routine>,
    trigger: Option<(Oid, Vec<String>)>,
    body: Body,
}

/// The bodies that a node has parsed, which its sessions share.
pub struct Bodies(Mutex<Cache<BodyKey, Arc<Parsed>>>);

impl Default for Bodies {
    fn default() -> Self {
        Self(Mutex::new(Cache::new(BODIES_MAX)))
    }
}

impl Bodies {
    fn of(&self, callee: &Callee) -> Result<Arc<Parsed>> {
        let Callee { routine, trigger, parameters, .. } = callee;
        let key =
            (routine.id, trigger.as_ref().map_or(0, |it| it.0), parameters.iter().map(|it| it.data_type).collect());
        if let Some(known) =
            self.0.lock().get(&key).filter(|known| known.routine == *routine && known.trigger == *trigger)
        {
            return Ok(known.clone());
        }
        let parsed = Arc::new(Parsed { routine: routine.clone(), trigger: trigger.clone(), body: parse_body(callee)? });
        // The code of DO has no id.
        if routine.id != 0 {
            self.0.lock().insert(key, parsed.clone());
        }
        Ok(parsed)
    }
}

fn parse_body(callee: &Callee) -> Result<Body> {
    let routine = &callee.routine;
    let RoutineBody::PlPgSql(text) = &routine.body else {
        let mut statements = callee.sql_statements()?;
        if !routine.returns_set && routine.result != DeclaredType::Exact(DataType::VOID) {
            statements.last_mut().into_iter().for_each(Fragment::stop_at_first_row);
        }
        return Ok(Body::Sql(statements));
    };
    let returns = match routine.result {
        _ if routine.kind == RoutineKind::Procedure => Returns::Nothing,
        _ if routine.parameters.iter().any(|parameter| parameter.is_output()) => Returns::OutParameters,
        DeclaredType::Exact(DataType::VOID) => Returns::Void,
        _ => Returns::Value,
    };
    let header = Header {
        name: &routine.name,
        parameters: routine.parameters.iter().map(|parameter| parameter.name.as_str()).collect(),
        supplied: if routine.result == DeclaredType::Trigger { &TRIGGER_VARIABLES } else { &["$0"] },
        relations: callee.trigger.iter().flat_map(|(_, names)| names).map(String::as_str).collect(),
        returns,
        returns_set: routine.returns_set,
    };
    run_blocking(text.len() > LONG_TEXT_BYTES, || plpgsql::parse(text, &header)).map(Body::PlPgSql)
}

/// Checks a new routine's body as far as can be done without running it.
pub fn check_body(routine: &Arc<Routine>, session: &SessionContext) -> Result<()> {
    let resolved =
        Callee::new(routine.clone(), &Polymorphs::default(), session).ok().filter(|_| !routine.is_polymorphic());
    let result = Shape::plain(DataType::UNKNOWN);
    let unresolved =
        Callee { routine: routine.clone(), parameters: Vec::new(), outputs: Vec::new(), result, trigger: None };
    match (parse_body(&unresolved)?, resolved) {
        (Body::PlPgSql(program), _) => plpgsql::check_types(&program, session),
        (Body::Sql(statements), Some(callee)) => sql_body::check(&statements, &callee, session),
        (Body::Sql(_), None) => Ok(()),
    }
}

/// The routine's results, of which there is exactly one unless it returns a set. `reader` is the calling statement's.
pub fn call<'a>(
    callee: &'a Callee,
    arguments: Vec<Value>,
    context: &'a Context,
    reader: &'a Txn,
) -> Deep<'a, Result<Vec<Value>>> {
    Deep::new(async move {
        let routine = &callee.routine;
        if routine.options.strict && arguments.iter().any(Value::is_null) {
            return Ok(if routine.returns_set { Vec::new() } else { vec![Value::Null] });
        }

        let (mut locals, mut arguments) = (Locals::default(), arguments.into_iter());
        let is_sql = !matches!(routine.body, RoutineBody::PlPgSql(_));
        for (parameter, shape) in routine.parameters.iter().zip(&callee.parameters) {
            match parameter.is_input().then(|| arguments.next()).flatten() {
                Some(value) if shape.data_type == DataType::RECORD => {
                    locals.push_typed(value, shape.data_type, &context.session)
                }
                Some(value) => locals.push(value, shape.clone()),
                None if is_sql => {}
                None => locals.push(Value::Null, shape.clone()),
            }
        }
        if !is_sql {
            locals.push(false.into(), Shape::plain(DataType::BOOL));
            locals.push(Value::Null, callee.result.clone());
        }
        call_with(callee, locals, context, reader).await
    })
}

/// The same, with all the variables that a caller supplies.
pub async fn call_with(callee: &Callee, locals: Locals, context: &Context, reader: &Txn) -> Result<Vec<Value>> {
    let (routine, session) = (&callee.routine, &context.session);
    let caller = caller_of(session)?;
    if session.calls.depth >= DEPTH_MAX {
        return Err(err!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded")
            .with_detail(format!("Calls and triggers may be nested {DEPTH_MAX} deep.")));
    }
    if routine.id != 0 {
        context.txn.depend_on(routine.id);
    }
    let parsed = caller.bodies().of(callee)?;

    let is_definer = routine.options.security_definer;
    let calls = Calls {
        control: None,
        keeps_settings: false,
        depth: session.calls.depth + 1,
        trigger_depth: session.calls.trigger_depth + u16::from(callee.trigger.is_some()),
        // A trigger keeps its statement's role, which may no longer be the session's.
        is_definer: session.calls.is_definer || is_definer || session.role != caller.surroundings().role,
        ..session.calls.clone()
    };
    let role = if is_definer { definer_of(routine, session)? } else { session.role };
    let entity_group =
        session.entity_group.as_ref().or_else(|| session.catalog.binding_of(role).filter(|_| is_definer)).cloned();
    let is_volatile = callee.volatility() == Volatility::Volatile;
    let mut own = SessionContext { role, calls, entity_group, ..SessionContext::clone(session) };
    if let Some(rebuilding) = &session.calls.rebuilding {
        own.catalog = rebuilding.catalog.clone();
    }
    let within = Context {
        txn: if is_volatile { context.txn.thawed() } else { reader.frozen() },
        session: Arc::new(own),
        ..context.clone()
    };

    let mut runner = Runner::new(within, caller.clone(), is_volatile);
    let _kept = session.calls.keeps_settings.then(|| KeptSettings::of(session));
    let _settings = OwnSettings::apply(&routine.options.settings, &**caller, context)?;
    // The role and the settings that a routine takes on could not outlast its transaction.
    let may_commit = (routine.kind == RoutineKind::Procedure || routine.id == 0)
        && matches!(parsed.body, Body::PlPgSql(_))
        && !is_definer
        && routine.options.settings.is_empty();
    runner.control = session.calls.control.clone().filter(|_| may_commit);
    if let Some(control) = &runner.control {
        Box::pin(control.enter_body()).await?;
    }
    let outcome = match &parsed.body {
        Body::PlPgSql(program) => Interpreter::new(program, callee, &mut runner, locals).run().await,
        Body::Sql(statements) => Box::pin(sql_body::run(statements, callee, &mut runner, locals)).await,
    };
    if let (Some(control), Ok(_)) = (&runner.control, &outcome) {
        Box::pin(control.leave_body()).await?;
    }
    outcome.map_err(|error| runner.session().name_types(error))
}

/// The role that a SECURITY DEFINER routine runs as. What it shows may rest on other routines and rows, and earlier ones
/// may have shown more.
fn definer_of(routine: &Routine, session: &SessionContext) -> Result<Oid> {
    let catalog = &*session.catalog;
    let owner = catalog.routine_definer(routine)?;
    if !std::ptr::eq(catalog, catalog.present()) || session.reads_past() {
        if catalog.has_privileges_of(session.role, owner) {
            return Ok(owner);
        } else if !is_as_now(routine.id, catalog) {
            return Err(catalog.redefined(routine.id));
        } else if session.reads_past() && uses_tables(routine.id, catalog) {
            return Err(session.past_denied(routine.id, "It reads tables with its owner's privileges."));
        }
    }
    Ok(owner)
}

/// DO.
pub async fn run_block(code: &str, context: &Context) -> Result<()> {
    let routine = Routine {
        id: 0,
        schema: 0,
        name: "inline_code_block".to_owned(),
        owner: context.session.role,
        kind: RoutineKind::Function,
        parameters: Vec::new(),
        result: DeclaredType::Exact(DataType::VOID),
        returns_set: false,
        body: RoutineBody::PlPgSql(code.to_owned()),
        options: RoutineOptions::default(),
        depends_on: Vec::new(),
        grants: Vec::new(),
        comment: None,
    };
    let callee = Callee::new(Arc::new(routine), &Polymorphs::default(), &context.session)?;
    call(&callee, Vec::new(), context, &context.txn).await.map(drop)
}

/// The settings of a routine's SET clauses, which are put back when this is dropped.
struct OwnSettings<'a> {
    caller: &'a dyn Caller,
    context: &'a Context,
    /// Each name, with the text that it had and the one that would have outlasted the transaction.
    replaced: Vec<(&'a str, String, String)>,
}

impl<'a> OwnSettings<'a> {
    fn apply(settings: &'a [(String, String)], caller: &'a dyn Caller, context: &'a Context) -> Result<Self> {
        let (mut own, catalog) = (Self { caller, context, replaced: Vec::new() }, &context.session.catalog);
        for (name, text) in settings {
            own.replaced.push((name, caller.set_local(name, text, catalog)?, caller.lasting_text(name, catalog)));
        }
        Ok(own)
    }
}

impl Drop for OwnSettings<'_> {
    fn drop(&mut self) {
        let catalog = &self.context.session.catalog;
        for (name, text, lasting) in self.replaced.iter().rev() {
            // A SET without LOCAL in the body outlasts the call.
            let now_lasting = self.caller.lasting_text(name, catalog);
            let text = if now_lasting == *lasting { text } else { &now_lasting };
            if let Err(error) = self.caller.set_local(name, text, catalog) {
                self.caller.tell("WARNING", error);
            }
            self.context.txn.set_lock_timeout(self.caller.surroundings().lock_timeout);
        }
    }
}

/// Adds a line to an error's context. Its position goes, being one in text that the client did not send.
pub fn add_context(mut error: Error, line: &str) -> Error {
    error.position = None;
    match &mut error.context {
        Some(context) if context.len() > CONTEXT_BYTES_MAX => {}
        Some(context) => context.extend(["\n", line]),
        None => error.context = Some(line.to_owned()),
    }
    error
}
