//! Arrays and records: building them, and reaching into them by subscript or field name.

use super::scope::Attribute;
use super::{Binder, Locate, check_depth, position_of, position_of_name, refuse};
use crate::functions::Coercion;
use crate::parse::{ALL_FIELDS, name_parts};
use crate::tree::{Expr, Op};
use henge_base::{Error, Result, err};
use henge_value::{Base, DataType};
use sqlparser::ast::{self, AccessExpr, Expr as Syntax, Subscript};

fn names_all_fields(name: &ast::Ident) -> bool {
    name.quote_style.is_none() && name.value == ALL_FIELDS
}

impl Binder<'_> {
    /// `ARRAY[..]`. A cast around it gives the `element` type.
    pub(super) fn array(&mut self, items: &[Syntax], element: Option<DataType>) -> Result<Expr> {
        let mut elements = Vec::new();
        for item in items {
            elements.push(match item {
                Syntax::Array(inner) => super::with_stack(|| self.array(&inner.elem, element))?,
                other => self.expression(other)?,
            });
        }
        let is_nested = elements.iter().any(|each| each.data_type.is_array);
        let data_type = match element {
            Some(element) => {
                let to = if is_nested { element.array() } else { element };
                elements.iter_mut().try_for_each(|each| self.coerce_in_place(each, to, Coercion::Explicit))?;
                to
            }
            None if elements.is_empty() => {
                return Err(err!(INDETERMINATE_DATATYPE, "cannot determine type of empty array")
                    .with_hint("Explicitly cast to the desired type, for example ARRAY[]::integer[]."));
            }
            None => self.unify("ARRAY", &mut elements)?,
        };
        Ok(Expr::new(if is_nested { Op::Stack } else { Op::Array }, elements, data_type.array()))
    }

    /// `ROW(..)`. Its literals stay untyped, so that a comparison of rows can give them types.
    pub(super) fn row<'s>(&mut self, items: impl Iterator<Item = &'s Syntax>) -> Result<Expr> {
        self.expanded(items).map(anonymous_row)
    }

    /// The items of a list, with each `relation.*` and `(record).*` spread out.
    pub(super) fn expanded<'s>(&mut self, items: impl Iterator<Item = &'s Syntax>) -> Result<Vec<Expr>> {
        let mut values = Vec::new();
        for item in items {
            match self.starred(item)? {
                Some(fields) => values.extend(fields.into_iter().map(|field| field.expr)),
                None => values.push(self.expression(item)?),
            }
        }
        Ok(values)
    }

    /// The fields that `syntax` stands for, if it ends in a star.
    pub(super) fn starred(&mut self, syntax: &Syntax) -> Result<Option<Vec<Attribute>>> {
        let Syntax::QualifiedWildcard(name, _) = syntax else { return self.all_fields(syntax) };
        if let Some(fields) = self.variable_fields(name, position_of_name(name))? {
            return Ok(Some(fields));
        }
        let relation = self.find_relation(&name_parts(name))?.clone();
        Ok(Some(self.all_columns(&relation, position_of_name(name))))
    }

    /// The fields that `syntax` stands for, if it is `(record).*`.
    pub(super) fn all_fields(&mut self, syntax: &Syntax) -> Result<Option<Vec<Attribute>>> {
        let Syntax::CompoundFieldAccess { root, access_chain } = syntax else { return Ok(None) };
        match &access_chain[..] {
            [chain @ .., AccessExpr::Dot(Syntax::Identifier(last))] if names_all_fields(last) => {
                if let Some(relation) = self.relation_of_row(root).filter(|_| chain.is_empty()) {
                    return Ok(Some(self.all_columns(&relation, position_of(last.span))));
                }
                let record = self.access(root, chain)?;
                let fields = self.expand_record(record)?;
                self.note_fields(position_of(last.span), &fields);
                Ok(Some(fields))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn expand_record(&mut self, record: Expr) -> Result<Vec<Attribute>> {
        let Some(fields) = self.fields_of(&record) else {
            return Err(match record.data_type {
                DataType::RECORD => Error::unsupported("selecting a field of a record of unknown shape"),
                other => err!(WRONG_OBJECT_TYPE, "type {other} is not composite"),
            });
        };
        // Only notes need these. A client is told of no table that a field comes from.
        let origins = match record.data_type.scalar().filter(|_| self.findings.is_some()) {
            Some(Base::Composite(id)) => {
                let all = self.context.catalog.attributes_of(id).into_iter().flatten();
                all.map(|(number, ..)| (id, number as i16)).collect()
            }
            _ => Vec::new(),
        };

        let mut attributes = Vec::new();
        for (number, (name, data_type)) in fields.iter().enumerate() {
            // A field of a named type has the collation that the type declares, whatever it was made from.
            let is_collated = record.data_type != DataType::RECORD && self.collations.are_involved;
            let value = match record.op {
                Op::Row(_) if !is_collated => record.arguments[number].clone(),
                _ => Expr::new(Op::RecordField(number), vec![self.copy(&record)?], *data_type),
            };
            attributes.push(Attribute { origin: origins.get(number).copied(), ..Attribute::new(name, value) });
        }
        Ok(attributes)
    }

    /// A chain such as `table.column[1][2]` or `(record).field`.
    pub(super) fn access(&mut self, root: &Syntax, mut chain: &[AccessExpr]) -> Result<Expr> {
        let mut value = match root {
            Syntax::Identifier(first) => {
                let mut parts = vec![first.clone()];
                while let [AccessExpr::Dot(Syntax::Identifier(part)), rest @ ..] = chain {
                    parts.push(part.clone());
                    chain = rest;
                }
                self.attribute(&parts)?.expr
            }
            other => match (self.relation_of_row(other), chain) {
                (Some(relation), [AccessExpr::Dot(Syntax::Identifier(name)), rest @ ..]) if !names_all_fields(name) => {
                    chain = rest;
                    self.attribute(&[ast::Ident::with_span(name.span, relation.name), name.clone()])?.expr
                }
                _ => self.expression(other)?,
            },
        };
        for run in chain.chunk_by(|left, right| as_subscript(left).and(as_subscript(right)).is_some()) {
            value = match run {
                [AccessExpr::Dot(Syntax::Identifier(name))] => check_depth(self.field(value, name)?)?,
                [AccessExpr::Dot(other)] => return Err(err!(SYNTAX_ERROR, "syntax error at or near \"{other}\"")),
                _ => self.subscripts(value, &run.iter().filter_map(as_subscript).collect::<Vec<_>>())?,
            };
        }
        Ok(value)
    }

    fn field(&mut self, record: Expr, name: &ast::Ident) -> Result<Expr> {
        refuse(&[(names_all_fields(name), "(record).* within an expression")])?;
        let field = self.expand_record(record)?.into_iter().find(|field| field.name == name.value);
        let missing = || err!(UNDEFINED_COLUMN, "could not identify column \"{}\" in record data type", name.value);
        let field = field.ok_or_else(missing).at(position_of(name.span))?;
        self.note(|findings| findings.note_origin(&field));
        Ok(field.expr)
    }

    pub(super) fn subscripts(&mut self, container: Expr, subscripts: &[&Subscript]) -> Result<Expr> {
        let data_type = container.data_type;
        if data_type.same_as(DataType::JSONB) {
            return self.jsonb_subscripts(container, subscripts);
        }
        if let (DataType::NAME, [Subscript::Index { index }]) = (data_type, subscripts) {
            // A name is an array of characters, counted from 0.
            let place = vec![self.subscript(index)?, Expr::constant(1, DataType::INT4)];
            let arguments = vec![container, self.operator("+", place)?, Expr::constant(1, DataType::INT4)];
            let character = self.function("substr", arguments)?;
            return self.coerce(character, DataType::CHAR, Coercion::Explicit);
        }
        let element = data_type.element().ok_or_else(|| {
            err!(DATATYPE_MISMATCH, "cannot subscript type {data_type} because it does not support subscripting")
                .at(container.position)
        })?;
        let is_slice = subscripts.iter().any(|subscript| matches!(subscript, Subscript::Slice { .. }));
        let (mut arguments, mut present) = (vec![container], Vec::new());
        for subscript in subscripts {
            match subscript {
                Subscript::Index { index } => {
                    // Among slices, `[n]` means `[1:n]`.
                    arguments.extend(is_slice.then(|| Expr::constant(1, DataType::INT4)));
                    arguments.push(self.subscript(index)?);
                    present.push((true, true));
                }
                Subscript::Slice { lower_bound, upper_bound, stride } => {
                    refuse(&[(stride.is_some(), "a stride in an array slice")])?;
                    for bound in lower_bound.iter().chain(upper_bound) {
                        arguments.push(self.subscript(bound)?);
                    }
                    present.push((lower_bound.is_some(), upper_bound.is_some()));
                }
            }
        }
        Ok(match is_slice {
            true => Expr::new(Op::Slice(present), arguments, element.array()),
            false => Expr::new(Op::Subscript, arguments, element),
        })
    }

    /// The subscripts form a path, so each step is a key or an index according to what it meets there.
    fn jsonb_subscripts(&mut self, document: Expr, subscripts: &[&Subscript]) -> Result<Expr> {
        let mut path = Vec::new();
        for subscript in subscripts {
            let Subscript::Index { index } = subscript else {
                return Err(err!(DATATYPE_MISMATCH, "jsonb subscript does not support slices"));
            };
            let step = self.expression(index)?;
            require_jsonb_subscript(step.data_type).map_err(|error| error.at(step.position))?;
            path.push(self.coerce(step, DataType::TEXT, Coercion::Explicit)?);
        }
        self.operator("#>", vec![document, Expr::new(Op::Array, path, DataType::TEXT.array())])
    }

    fn subscript(&mut self, syntax: &Syntax) -> Result<Expr> {
        let index = self.expression(syntax)?;
        self.assign_or(index, DataType::INT4, || "array subscript must have type integer".into())
    }
}

/// A key is a text, and an index is an integer.
pub fn require_jsonb_subscript(data_type: DataType) -> Result<()> {
    if [DataType::INT2, DataType::INT4, DataType::UNKNOWN].contains(&data_type) || data_type.category() == 'S' {
        return Ok(());
    }
    Err(err!(DATATYPE_MISMATCH, "subscript type {data_type} is not supported")
        .with_hint("jsonb subscript must be coercible to either integer or text."))
}

pub fn as_subscript(access: &AccessExpr) -> Option<&Subscript> {
    if let AccessExpr::Subscript(subscript) = access { Some(subscript) } else { None }
}

/// A record whose fields are named `f1`, `f2` and so on.
pub fn anonymous_row(values: Vec<Expr>) -> Expr {
    let field = |(number, value): (usize, &Expr)| {
        let data_type = if value.data_type == DataType::UNKNOWN { DataType::TEXT } else { value.data_type };
        (format!("f{}", number + 1), data_type)
    };
    Expr::new(Op::Row(values.iter().enumerate().map(field).collect()), values, DataType::RECORD)
}
