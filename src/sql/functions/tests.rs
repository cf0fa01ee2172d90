//! Calls every overload and cast with extreme arguments. What they should answer is in `tests/sql/expressions`.

use super::registry::{Body, Overload, Parameter, function_names, overloads};
use super::*;
use henge_base::env::Lane;
use henge_base::{Env, Result, SqlState};
use henge_catalog::{BOOTSTRAP_DATABASE, BOOTSTRAP_ROLE};
use henge_value::{Base, DataType, Value, Zone};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

struct Nowhere;

impl Env for Nowhere {
    fn monotonic(&self) -> Duration {
        Duration::ZERO
    }

    fn wall_micros(&self) -> u64 {
        0
    }

    fn random(&self) -> u64 {
        4
    }

    fn spawn(&self, _: futures::future::BoxFuture<'static, ()>) {}

    fn send(&self, _: &str, _: Lane, _: bytes::Bytes) {}
}

impl Settings for Nowhere {
    fn get(&self, _: &str) -> Option<String> {
        None
    }

    fn all(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}

fn context() -> SessionContext {
    SessionContext {
        statistics: Arc::default(),
        calls: Default::default(),
        zone: Zone::parse("America/New_York").unwrap(),
        styles: Default::default(),
        transaction_micros: 0,
        statement_micros: 0,
        role: BOOTSTRAP_ROLE,
        session_role: BOOTSTRAP_ROLE,
        database: BOOTSTRAP_DATABASE,
        search_path: ["public".to_owned()].into(),
        backend_pid: 1,
        entity_group: None,
        settings: Arc::new(Nowhere),
        catalog: Arc::default(),
        env: Arc::new(Nowhere),
    }
}

/// Each is tried as a value of every type.
const EXTREMES: &str = r#"|0|1|-1|2|7|32767|-32768|2147483647|-2147483648|9223372036854775807|-9223372036854775808|0.5|-0.5
|1e300|1e-300|NaN|Infinity|-Infinity|t|é|aéb|%|_é%|\|(é*)|%1$*2$s|g|hex|UTF8|week|epoch|century|second|julian|UTC|pg_class
|YYYYMMDD HH12 MS TZH RM Dy J IW th|FM9,990.09S RN|4714-11-24 BC|294276-12-31 23:59:59|5874897-12-31|24:00
|178956970 years 2147483647 days 2562047788 hours|-178956970 years -2147483648 days -2562047788 hours|1 us
|{}|{0}|{NULL,-1}|{{1,2},{3,4}}|[2147483645:2147483646]={1,2}|[-2147483648:-2147483648]={1}|null|[[1],"é"]|{"é":{"1":[]}}
|00000000000000000000000000000000|0.0.0.0/0|255.255.255.255|::/0|ffff::1/128|10/8|010203040506|x1f|24:00-15:59
|empty|(,)|[-2147483648,2147483647)|(1,2]|{[1,2),[5,)}|[-infinity,infinity]
|english|a:1A,16383 é:2 b|!a <-> (é:* <0> !b)|MaxFragments=1|a-1 <é> http://a.bc/é|$.**[last to -1] ? (@ > 0).size()"#;

struct Samples {
    by_type: Vec<(DataType, Vec<Value>)>,
    random: StdRng,
}

impl Samples {
    fn new(context: &SessionContext) -> Self {
        let scalars = Base::ALL.iter().map(|base| DataType::of(*base)).filter(|scalar| scalar.base != Base::Unknown);
        let values = |data_type| {
            let texts = EXTREMES.split('|').map(str::trim);
            texts.filter_map(|text| Value::parse_text(text, data_type, context).ok()).chain([Value::Null]).collect()
        };
        let types = scalars.flat_map(|scalar| [scalar, scalar.array()]);
        Self { by_type: types.map(|each| (each, values(each))).collect(), random: StdRng::seed_from_u64(1) }
    }

    fn any_type(&mut self) -> DataType {
        self.by_type.choose(&mut self.random).unwrap().0
    }

    fn values(&mut self, types: &[DataType]) -> Vec<Value> {
        let of = |wanted: &DataType| &self.by_type.iter().find(|(each, _)| each.same_as(*wanted)).unwrap().1;
        types.iter().map(|data_type| of(data_type).choose(&mut self.random).unwrap().clone()).collect()
    }
}

/// An answer must be a valid value of its declared type, and an error must be the user's.
fn check(what: &str, outcome: Result<Value>, data_type: DataType, context: &SessionContext) {
    match outcome {
        Err(error) => assert_ne!(error.code, SqlState::INTERNAL_ERROR, "{what}: {error}"),
        Ok(value) if value.is_null() || data_type.base == Base::Record => {}
        Ok(value) => {
            let mut binary = Vec::new();
            value.to_binary(data_type, context, &mut binary);
            let copy =
                Value::from_binary(&binary, data_type, context).unwrap_or_else(|error| panic!("{what}: {error}"));
            assert_eq!(copy.to_text(data_type, context), value.to_text(data_type, context), "{what}");
        }
    }
}

fn exercise(name: &str, body: Body, types: &[DataType], samples: &mut Samples, context: &SessionContext) -> Result<()> {
    let what = |arguments: &[Value]| format!("{name}{arguments:?}");
    match body {
        Body::Hosted => {}
        Body::Aggregate(_) => {
            let aggregate = resolve_aggregate(name, types)?;
            let mut state = aggregate.start();
            let added = (0..3).try_for_each(|_| state.add(&samples.values(&aggregate.arguments), context));
            check(name, added.and_then(|()| state.finish(context)), aggregate.result, context);
        }
        Body::Set(_) => {
            let function = resolve_set_function(name, types)?;
            let arguments = samples.values(&function.arguments);
            let first = function.call(&arguments, context).and_then(|rows| rows.take(3).last().transpose());
            let value = first.map(|row| row.map(|row| row[0].clone()).into());
            check(&what(&arguments), value, function.columns[0].1, context);
        }
        Body::Scalar(_) | Body::Binary(_) => {
            let function = resolve_function(name, types)?;
            let arguments = samples.values(&function.arguments);
            check(&what(&arguments), function.call(&arguments, context), function.result, context);
        }
    }
    Ok(())
}

#[test]
fn no_arguments_make_a_function_panic_or_leave_its_type() {
    let context = context();
    let mut samples = Samples::new(&context);
    let mut try_out = |overload: &Overload| {
        let arities = Vec::from_iter((0..8).filter_map(|count| overload.parameters_for(count)));
        for _ in 0..100 {
            let element = DataType { is_array: false, ..samples.any_type() };
            let parameters = &arities[samples.random.random_range(0..arities.len())];
            let types = Vec::from_iter(parameters.iter().map(|parameter| match parameter {
                Parameter::Exact(data_type) => *data_type,
                Parameter::Any => samples.any_type(),
                Parameter::Scalar | Parameter::Element | Parameter::Enum => element,
                Parameter::Range => DataType::INT4RANGE,
                Parameter::Multirange => DataType::INT4MULTIRANGE,
                Parameter::Array => element.array(),
            }));
            let resolved = exercise(overload.name, overload.body, &types, &mut samples, &context);
            let is_concrete = parameters.iter().all(|parameter| matches!(parameter, Parameter::Exact(_)));
            assert!(resolved.is_ok() || !is_concrete, "{resolved:?}");
        }
    };

    let all = function_names().into_iter().flat_map(overloads);
    let failed = all.filter(|overload| catch_unwind(AssertUnwindSafe(|| try_out(overload))).is_err());
    assert_eq!(Vec::from_iter(failed.map(|overload| overload.name)), [""; 0]);
}

#[test]
fn no_value_makes_a_cast_panic_or_leave_its_type() {
    let context = context();
    let samples = Samples::new(&context).by_type;
    for (from, values) in &samples {
        for cast in samples.iter().filter_map(|(to, _)| resolve_cast(*from, *to, Coercion::Explicit).ok()) {
            for value in values {
                check(&format!("{cast:?} of {value:?}"), cast.apply(value.clone(), &context), cast.to, &context);
            }
        }
    }
}

#[test]
fn system_tables_hold_values_of_their_columns_types() {
    let (context, mut row_count) = (context(), 0);
    for table in crate::system::all_tables() {
        for row in table.rows(&context, true).unwrap() {
            row_count += 1;
            for (value, (name, data_type)) in row.into_iter().zip(&table.columns) {
                check(&format!("{table:?}.{name}"), Ok(value), *data_type, &context);
            }
        }
    }
    assert!(row_count > 1000);
}
