//! Arguments that are passed by name, or marked VARIADIC.

use super::Binder;
use super::access::anonymous_row;
use super::call::plain_arguments;
use super::coerce::types_of;
use crate::functions::{self, Cast};
use crate::tree::{Expr, Op};
use henge_base::{Error, Result, err};
use henge_value::Value;
use sqlparser::ast::{self, Expr as Syntax, FunctionArg, FunctionArgExpr};
use std::borrow::Cow;

pub struct Arguments {
    pub values: Vec<Expr>,
    /// Those of the last values.
    pub names: Vec<String>,
    /// Whether the last value is an array that stands for its elements.
    pub is_variadic: bool,
}

/// The parameters of the built-in functions that have names for them.
const NAMED_PARAMETERS: [(&str, &str); 12] = [
    ("make_date", "year month day"),
    ("make_time", "hour min sec"),
    ("make_timestamp", "year month mday hour min sec"),
    ("make_timestamptz", "year month mday hour min sec timezone"),
    ("jsonb_set", "jsonb_in path replacement create_if_missing"),
    ("jsonb_insert", "jsonb_in path replacement insert_after"),
    ("json_each", "from_json"),
    ("json_each_text", "from_json"),
    ("json_array_elements", "from_json"),
    ("jsonb_each", "from_json"),
    ("jsonb_each_text", "from_json"),
    ("jsonb_array_elements", "from_json"),
];

/// The parameters of the functions that are often called by name.
fn parameters_with_defaults(function: &str) -> Option<&'static [&'static str]> {
    match function {
        "make_interval" => Some(&["years", "months", "weeks", "days", "hours", "mins", "secs"]),
        _ => function.starts_with("jsonb_path_").then_some(&["target", "path", "vars", "silent"]),
    }
}

/// What one of those is when it is left out.
fn default_argument(parameter: &str) -> Option<ast::Value> {
    match parameter {
        "target" | "path" => None,
        "vars" => Some(ast::Value::SingleQuotedString("{}".into())),
        "silent" => Some(ast::Value::Boolean(false)),
        _ => Some(ast::Value::Number("0".into(), false)),
    }
}

/// What follows VARIADIC, if that is there.
fn after_variadic(syntax: &Syntax) -> Option<&Syntax> {
    if let Syntax::Prefixed { value, .. } = syntax { Some(value) } else { None }
}

/// An argument's name, its value, and whether it is marked VARIADIC.
fn take_apart(argument: &FunctionArg) -> Result<(Option<&str>, Cow<'_, Syntax>, bool)> {
    Ok(match argument {
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
            (Some(&name.value), Cow::Borrowed(value), false)
        }
        FunctionArg::ExprNamed { name, arg: FunctionArgExpr::Expr(value), .. } => {
            match after_variadic(name).unwrap_or(name) {
                Syntax::Identifier(own) => (Some(&own.value), Cow::Borrowed(value), after_variadic(name).is_some()),
                other => return Err(err!(SYNTAX_ERROR, "syntax error at or near \"{other}\"")),
            }
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Syntax::Prefixed { value, .. })) => {
            (None, Cow::Borrowed(value), true)
        }
        other => (None, plain_arguments(std::slice::from_ref(other))?.remove(0), false),
    })
}

/// The arguments of a built-in function, with the named ones in their places.
pub fn arrange<'s>(function: &str, list: &'s [FunctionArg]) -> Result<Vec<Cow<'s, Syntax>>> {
    let (positional, named) =
        list.split_at(list.iter().take_while(|each| matches!(each, FunctionArg::Unnamed(_))).count());
    let optional = parameters_with_defaults(function);
    let required = || NAMED_PARAMETERS.iter().find(|(known, _)| *known == function).map_or("", |(_, names)| names);
    if named.is_empty() && optional.is_none() {
        return plain_arguments(positional);
    }

    let parameters = optional.map_or_else(|| required().split(' ').collect(), <[_]>::to_vec);
    let mut places = Vec::from_iter(plain_arguments(positional)?.into_iter().map(Some));
    for argument in named {
        let (Some(name), value, _) = take_apart(argument)? else { return Err(misplaced()) };
        let place = parameters.iter().position(|parameter| *parameter == name);
        let place = place.filter(|place| places.get(*place).is_none_or(Option::is_none));
        let place =
            place.ok_or_else(|| err!(UNDEFINED_FUNCTION, "function {function} has no free parameter \"{name}\""))?;
        places.resize(places.len().max(place + 1), None);
        places[place] = Some(value);
    }
    if optional.is_some() {
        places.resize(places.len().max(parameters.len()), None);
        for (place, parameter) in places.iter_mut().zip(parameters).filter(|(place, _)| place.is_none()) {
            *place = default_argument(parameter).map(|value| Cow::Owned(Syntax::value(value)));
        }
    }
    let arguments = places.into_iter().collect::<Option<_>>();
    arguments.ok_or_else(|| err!(UNDEFINED_FUNCTION, "function {function} needs more arguments"))
}

fn misplaced() -> Error {
    err!(SYNTAX_ERROR, "positional argument cannot follow named argument")
}

impl Arguments {
    pub fn positional(values: Vec<Expr>) -> Self {
        Self { values, names: Vec::new(), is_variadic: false }
    }

    pub fn has_variadic(list: &[FunctionArg]) -> bool {
        list.last().is_some_and(|last| take_apart(last).is_ok_and(|(.., is_variadic)| is_variadic))
    }

    /// Their names and types, for an error.
    pub fn describe(&self) -> String {
        let names = std::iter::repeat_n(String::new(), self.values.len() - self.names.len());
        let names = names.chain(self.names.iter().map(|name| format!("{name} => ")));
        Vec::from_iter(names.zip(&self.values).map(|(name, value)| format!("{name}{}", value.data_type.named())))
            .join(", ")
    }
}

impl Binder<'_> {
    pub(super) fn read_arguments(&mut self, list: &[FunctionArg]) -> Result<Arguments> {
        let mut arguments = Arguments::positional(Vec::new());
        for argument in list {
            let (name, value, is_variadic) = take_apart(argument)?;
            match name {
                _ if arguments.is_variadic => return Err(err!(SYNTAX_ERROR, "only the last argument may be VARIADIC")),
                Some(name) if arguments.names.iter().any(|earlier| earlier == name) => {
                    return Err(err!(SYNTAX_ERROR, "argument name \"{name}\" used more than once"));
                }
                Some(name) => arguments.names.push(name.to_owned()),
                None if arguments.names.is_empty() => {}
                None => return Err(misplaced()),
            }
            arguments.values.push(self.expression(&value)?);
            arguments.is_variadic = is_variadic;
        }
        Ok(arguments)
    }

    pub(super) fn built_in_call(&mut self, name: &str, arguments: Arguments) -> Result<Expr> {
        match arguments.is_variadic {
            true => self.spread_call(name, arguments.values),
            false if functions::is_set_function(name) => self.set_call_in_list(name, arguments.values),
            false => self.function(name, arguments.values),
        }
    }

    /// How many elements the array has is known only as the call runs, so the function is resolved again then.
    fn spread_call(&mut self, name: &str, mut values: Vec<Expr>) -> Result<Expr> {
        let mut array = values.pop().expect("one argument is marked");
        if array.data_type == henge_value::DataType::UNKNOWN && name.contains("extract_path") {
            array = self.coerce(array, henge_value::DataType::TEXT.array(), functions::Coercion::Implicit)?;
        }
        let element =
            array.data_type.element().ok_or_else(|| err!(DATATYPE_MISMATCH, "VARIADIC argument must be an array"))?;
        let sample = functions::resolve_function(name, &[types_of(&values), vec![element; 2]].concat())?;
        let cast = functions::resolve_cast(element, sample.arguments[values.len()], functions::Coercion::Implicit)?;
        let mut values = self.coerce_arguments(values, &sample.arguments)?;
        values.push(array);

        let (row, result, volatility) = (anonymous_row(values), sample.result, sample.volatility);
        let call = Cast::custom(row.data_type, result, volatility, move |row, context| {
            let (array, fixed) = row.as_record()?.values.split_last().expect("the array is there");
            let elements = match array {
                Value::Array(array) => &array.elements[..],
                _ if sample.name == "format" => &[],
                _ => return Ok(Value::Null),
            };
            let mut function = sample.clone();
            function.arguments.resize(fixed.len() + elements.len(), cast.to);
            let elements = elements.iter().map(|element| cast.apply(element.clone(), context));
            function.call(&fixed.iter().cloned().map(Ok).chain(elements).collect::<Result<Vec<_>>>()?, context)
        });
        Ok(Expr::new(Op::Cast(call), vec![row], result))
    }
}
