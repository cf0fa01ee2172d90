//! Chooses among overloads by the steps of PostgreSQL's manual, chapter "Type Conversion".

use super::cast::{self, is_implicit};
use super::registry::{BinaryBody, Body, Overload, Parameter, overloads};
use super::{Aggregate, Coercion, Function, SetFunction, Volatility, common_type, resolve_cast};
use henge_base::{Error, Result, err};
use henge_value::types::RangeType;
use henge_value::{Base, DataType};

/// An overload that can take the arguments.
struct Candidate {
    overload: &'static Overload,
    parameters: Vec<Parameter>,
    /// What `element` stands for in this call.
    element: DataType,
    /// What `range` and `multirange` stand for.
    ranges: Option<RangeType>,
}

enum Failure {
    NoMatch,
    Ambiguous,
}

fn is_unknown(data_type: DataType) -> bool {
    data_type.base == Base::Unknown
}

impl Candidate {
    fn new(overload: &'static Overload, arguments: &[DataType]) -> Option<Self> {
        let parameters = overload.parameters_for(arguments.len())?;
        let (mut elements, mut ranges) = (Vec::new(), None);
        for (parameter, &argument) in parameters.iter().zip(arguments) {
            match parameter {
                Parameter::Exact(wanted) if !is_implicit(argument, *wanted) => return None,
                Parameter::Scalar | Parameter::Element if argument.is_array => return None,
                Parameter::Array if !is_unknown(argument) => elements.push(argument.element()?),
                Parameter::Array | Parameter::Element | Parameter::Enum => elements.push(argument),
                Parameter::Range | Parameter::Multirange if !is_unknown(argument) => {
                    let family = argument.scalar()?.range_type()?;
                    let is_of_its_kind = argument.base.is_multirange() == (*parameter == Parameter::Multirange);
                    if !is_of_its_kind || *ranges.get_or_insert(family) != family {
                        return None;
                    }
                }
                _ => {}
            }
        }

        let element = match parameters.iter().any(|each| matches!(each, Parameter::Range | Parameter::Multirange)) {
            true => {
                Some(DataType::of(ranges?.subtype)).filter(|to| elements.iter().all(|from| is_implicit(*from, *to)))?
            }
            false => common_type("call", &elements).ok()?,
        };
        let lacks_enum = parameters.contains(&Parameter::Enum) && element.category() != 'E';
        (!lacks_enum).then_some(Self { overload, parameters, element, ranges })
    }

    fn resolve(&self, parameter: Parameter, argument: DataType) -> DataType {
        match parameter {
            Parameter::Exact(wanted) if wanted.same_as(argument) => argument,
            Parameter::Exact(wanted) => wanted,
            Parameter::Any | Parameter::Scalar if is_unknown(argument) => DataType::TEXT,
            Parameter::Any | Parameter::Scalar => argument,
            Parameter::Element | Parameter::Enum => self.element,
            Parameter::Range => self.ranges.map_or(argument, |family| DataType::of(family.range)),
            Parameter::Multirange => self.ranges.map_or(argument, |family| DataType::of(family.multirange)),
            Parameter::Array => self.element.array(),
        }
    }

    fn arguments(&self, given: &[DataType]) -> Vec<DataType> {
        self.parameters.iter().zip(given).map(|(parameter, argument)| self.resolve(*parameter, *argument)).collect()
    }

    fn results(&self) -> impl Iterator<Item = (String, DataType)> {
        let results = self.overload.results.iter();
        results.map(|(name, result)| (name.to_string(), self.resolve(*result, DataType::UNKNOWN)))
    }

    fn result(&self) -> DataType {
        self.results().next().map_or(DataType::VOID, |result| result.1)
    }

    fn declared(&self, index: usize) -> Option<DataType> {
        if let Parameter::Exact(wanted) = self.parameters[index] { Some(wanted) } else { None }
    }

    /// How many of the arguments have declared types that pass the test.
    fn count(&self, arguments: &[DataType], test: impl Fn(DataType, DataType) -> bool) -> usize {
        let passes = |index: &usize| self.declared(*index).is_some_and(|wanted| test(wanted, arguments[*index]));
        (0..arguments.len()).filter(passes).count()
    }
}

fn keep_best(candidates: &mut Vec<Candidate>, score: impl Fn(&Candidate) -> usize) {
    let best = candidates.iter().map(&score).max();
    candidates.retain(|candidate| Some(score(candidate)) == best);
}

fn choose(name: &str, arguments: &[DataType], is_operator: bool) -> Result<Candidate, Failure> {
    let mut candidates: Vec<_> = overloads(name).iter().filter_map(|each| Candidate::new(each, arguments)).collect();
    let known: Vec<_> = arguments.iter().filter(|each| !is_unknown(**each)).map(|each| each.without_typmod()).collect();
    let assumed = known.first().filter(|first| known.iter().all(|other| other == *first));
    let assumed = assumed.map(|known| vec![*known; arguments.len()]);
    if let (true, Some(assumed)) = (is_operator, &assumed) {
        keep_best(&mut candidates, |each| usize::from(each.count(assumed, DataType::same_as) == assumed.len()));
    }
    keep_best(&mut candidates, |each| each.count(arguments, DataType::same_as));
    keep_best(&mut candidates, |each| {
        each.count(arguments, |wanted, given| {
            wanted.same_as(given) || (cast::is_preferred(wanted) && wanted.category() == given.category())
        })
    });
    for index in (0..arguments.len()).filter(|index| is_unknown(arguments[*index])) {
        let category = |candidate: &Candidate| candidate.declared(index).map(DataType::category);
        keep_best(&mut candidates, |each| usize::from(category(each) == Some('S')));
        if candidates.windows(2).all(|pair| category(&pair[0]) == category(&pair[1])) {
            keep_best(&mut candidates, |each| usize::from(each.declared(index).is_some_and(cast::is_preferred)));
        }
    }
    if let Some(assumed) = &assumed {
        keep_best(&mut candidates, |each| usize::from(Candidate::new(each.overload, assumed).is_some()));
    }
    match candidates.pop() {
        Some(chosen) if candidates.is_empty() => Ok(chosen),
        Some(_) => Err(Failure::Ambiguous),
        None => Err(Failure::NoMatch),
    }
}

fn type_names(types: &[DataType]) -> Vec<String> {
    types.iter().map(|each| each.named().to_string()).collect()
}

fn with_cast_hint(error: Error) -> Error {
    error.with_hint("Check the name and the argument types. You might need to add explicit type casts.")
}

/// Families of PostgreSQL's functions that Henge lacks, by how their names begin.
const UNSUPPORTED: [&str; 6] = ["json_to_record", "jsonb_to_record", "pgp_", "querytree", "ts_rewrite", "ts_stat"];

fn choose_function(name: &str, arguments: &[DataType]) -> Result<Candidate> {
    if UNSUPPORTED.iter().any(|start| name.starts_with(start)) {
        return Err(Error::unsupported(format_args!("function {name}")));
    }
    choose(name, arguments, false).map_err(|failure| {
        let call = format!("function {name}({})", type_names(arguments).join(", "));
        with_cast_hint(match failure {
            Failure::NoMatch => err!(UNDEFINED_FUNCTION, "{call} does not exist"),
            Failure::Ambiguous => err!(AMBIGUOUS_FUNCTION, "{call} is not unique"),
        })
    })
}

fn function(chosen: &Candidate, arguments: &[DataType]) -> Function {
    let Overload { name, volatility, strict, body, .. } = *chosen.overload;
    // A function that prints its argument depends on the session only if that argument's text form does.
    let printed =
        chosen.parameters.iter().zip(arguments).filter(|(each, _)| matches!(each, Parameter::Any | Parameter::Scalar));
    let volatility = printed.map(|(_, given)| cast::volatility(*given, DataType::TEXT)).fold(volatility, Ord::max);
    let (arguments, result) = (chosen.arguments(arguments), chosen.result());
    // A label or an attribute may be renamed.
    let prints_names = (result.base.is_string() || result.base == Base::Json)
        && arguments.iter().any(|it| it.base.user_type().is_some());
    let volatility = if prints_names { volatility.max(Volatility::Stable) } else { volatility };
    Function { name, arguments, result, volatility, strict, hosted: matches!(body, Body::Hosted), body, routine: None }
}

pub fn resolve_function(name: &str, arguments: &[DataType]) -> Result<Function> {
    if let Some(cast) = cast_as_function(name, arguments) {
        return Ok(cast);
    }
    let chosen = choose_function(name, arguments)?;
    if is_set_function(name) || is_aggregate(name) {
        return Err(Error::unsupported(format_args!("calling {name} here")));
    }
    Ok(function(&chosen, arguments))
}

/// A type's name casts its argument, as in `date(created_at)`.
fn cast_as_function(name: &str, arguments: &[DataType]) -> Option<Function> {
    let (base, &[from]) = (Base::ALL.iter().find(|base| base.info().name == name)?, arguments) else { return None };
    let cast = resolve_cast(from, DataType::of(*base), Coercion::Explicit).ok()?;
    Some(Function {
        name: base.info().name,
        arguments: vec![if is_unknown(from) { DataType::TEXT } else { from }],
        result: cast.to,
        volatility: cast.volatility,
        routine: None,
        strict: true,
        hosted: false,
        body: Body::Scalar(|call| cast::convert(call.value(0).clone(), call.types[0], call.result, call.context)),
    })
}

/// One operand for a prefix operator, or two. After the casts, `=` `<>` `<` `<=` `>` `>=` on values that are
/// not NULL are exactly `Value`'s `Ord`.
pub fn resolve_operator(symbol: &str, operands: &[DataType]) -> Result<Function> {
    let symbol = if operands[0].scalar() == Some(Base::Citext) { super::types::ignoring_case(symbol) } else { symbol };
    let resolved = match (comparison(symbol), operands) {
        (Some((name, body)), &[left, right]) => {
            comparable_types(left, right).ok_or(Failure::NoMatch).map(|arguments| {
                let (result, volatility, body) = (DataType::BOOL, Volatility::Immutable, Body::Binary(body));
                Function { name, arguments, result, volatility, strict: true, hosted: false, body, routine: None }
            })
        }
        _ => choose(symbol, operands, true).map(|chosen| function(&chosen, operands)),
    };
    resolved.map_err(|failure| {
        let mut words = type_names(operands);
        words.insert(words.len().saturating_sub(1), symbol.to_owned());
        with_cast_hint(match failure {
            Failure::NoMatch => err!(UNDEFINED_FUNCTION, "operator does not exist: {}", words.join(" ")),
            Failure::Ambiguous => err!(AMBIGUOUS_FUNCTION, "operator is not unique: {}", words.join(" ")),
        })
    })
}

fn comparison(symbol: &str) -> Option<(&'static str, BinaryBody)> {
    Some(match symbol {
        "=" => ("=", |left, right| Ok((left == right).into())),
        "<>" | "!=" => ("<>", |left, right| Ok((left != right).into())),
        "<" => ("<", |left, right| Ok((left < right).into())),
        "<=" => ("<=", |left, right| Ok((left <= right).into())),
        ">" => (">", |left, right| Ok((left > right).into())),
        ">=" => (">=", |left, right| Ok((left >= right).into())),
        _ => return None,
    })
}

/// The types in which two operands compare. One that needs no real conversion keeps its own.
fn comparable_types(left: DataType, right: DataType) -> Option<Vec<DataType>> {
    let either = |base| left.scalar() == Some(base) || right.scalar() == Some(base);
    let common = match common_type("comparison", &[left, right]) {
        Ok(DataType::FLOAT4) if !left.same_as(right) && !either(Base::Unknown) => DataType::FLOAT8,
        Ok(common) if either(Base::Bpchar) && common.base.is_string() && !either(Base::Text) => DataType::BPCHAR,
        Ok(common) if common.scalar().is_some_and(Base::is_string) => DataType::TEXT,
        Ok(common) => common.without_typmod(),
        Err(_) if [left, right].iter().all(|it| it.scalar().is_some_and(Base::is_oid)) => DataType::OID,
        Err(_) if is_implicit(left, DataType::TEXT) && is_implicit(right, DataType::TEXT) => DataType::TEXT,
        Err(_) => return None,
    };
    let resolved = |operand: DataType| {
        let is_free = resolve_cast(operand, common, Coercion::Implicit).is_ok_and(|cast| cast.is_identity());
        if is_free && !is_unknown(operand) { operand } else { common }
    };
    common.is_comparable().then(|| vec![resolved(left), resolved(right)])
}

/// The types that a built-in function of any kind would take these arguments as, if one would.
pub fn built_in_parameters(name: &str, arguments: &[DataType]) -> Option<Vec<DataType>> {
    choose(name, arguments, false).ok().map(|chosen| chosen.arguments(arguments))
}

pub fn is_aggregate(name: &str) -> bool {
    overloads(name).iter().any(|overload| matches!(overload.body, Body::Aggregate(_)))
}

/// For `f(x) WITHIN GROUP (ORDER BY y)` (`percentile_cont`, `percentile_disc`, `mode`) pass `[x, y]`, and add
/// rows in order.
pub fn resolve_aggregate(name: &str, arguments: &[DataType]) -> Result<Aggregate> {
    let chosen = choose_function(name, arguments)?;
    let Overload { name, body: Body::Aggregate(body), .. } = *chosen.overload else {
        return Err(err!(WRONG_OBJECT_TYPE, "{name} is not an aggregate function"));
    };
    let arguments = chosen.arguments(arguments);
    let result = match (name, arguments.first()) {
        // The length of a char(n) says how the result is padded.
        ("min" | "max", Some(given)) if given.base == Base::Bpchar => given.without_domain(),
        _ => chosen.result().as_result(),
    };
    Ok(Aggregate { name, arguments, result, body: super::call::Accumulation::BuiltIn(body) })
}

pub fn is_set_function(name: &str) -> bool {
    overloads(name).iter().any(|overload| overload.returns_set)
}

/// `unnest` takes several arrays too.
pub fn resolve_set_function(name: &str, arguments: &[DataType]) -> Result<SetFunction> {
    if let ("unnest", [_, _, ..]) = (name, arguments) {
        let mut together = resolve_set_function(name, &arguments[..1])?;
        for argument in &arguments[1..] {
            let next = resolve_set_function(name, &[*argument])?;
            together.arguments.extend(next.arguments);
            together.columns.extend(next.columns);
        }
        return Ok(together);
    }
    let chosen = choose_function(name, arguments)?;
    let Overload { name, strict, body, returns_set: true, .. } = *chosen.overload else {
        return Err(err!(WRONG_OBJECT_TYPE, "{name} does not return a set"));
    };
    let (arguments, columns) = (chosen.arguments(arguments), chosen.results().collect());
    Ok(SetFunction { name, arguments, columns, hosted: matches!(body, Body::Hosted), strict, body, routine: None })
}
