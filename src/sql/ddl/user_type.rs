//! Defining and altering enums, domains and composite types. [`super::type_uses`] sees to whatever uses them.

use super::Editor;
use super::column::append_column;
use crate::parse::{
    AttributeDefinition, AttributeType, Expression, NAME_BYTES_MAX, QualifiedName, TypeAction, TypeChange,
};
use crate::parse::{TypeName, TypeStatement, find_type, name_parts};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::{CompositeDefinition, DomainCheck, DomainDefinition, Privilege, TableKind};
use henge_catalog::{TypeAttribute, TypeDefinition, UserType};
use henge_value::DataType;
use henge_value::types::Label;

/// Dropped attributes count too.
const ATTRIBUTES_MAX: u16 = 1600;
const LABELS_MAX: usize = 10_000;

impl Editor {
    /// Returns the command tag.
    pub fn type_statement(&mut self, TypeStatement { is_domain, action }: &TypeStatement) -> Result<String> {
        let noun = if *is_domain { "DOMAIN" } else { "TYPE" };
        let verb = match action {
            TypeAction::CreateEnum(name, labels) => {
                let add =
                    |label: &String| TypeChange::AddValue { label: label.clone(), if_not_exists: false, beside: None };
                self.create_type(name, TypeDefinition::Enum(Vec::new()), &Vec::from_iter(labels.iter().map(add)))?;
                "CREATE"
            }
            TypeAction::CreateComposite(name, attributes) => {
                let changes = Vec::from_iter(attributes.iter().cloned().map(TypeChange::AddAttribute));
                self.create_type(name, TypeDefinition::Composite(CompositeDefinition::default()), &changes)?;
                "CREATE"
            }
            TypeAction::CreateDomain(name, base, clauses) => {
                self.create_type(name, TypeDefinition::Domain(self.bare_domain(base)?), clauses)?;
                "CREATE"
            }
            TypeAction::Alter(name, changes) => {
                self.alter_type(self.owned_type(name, *is_domain)?, changes)?;
                if let [TypeChange::Comment(_) | TypeChange::CommentOnCheck(..)] = changes[..] {
                    return Ok("COMMENT".into());
                }
                "ALTER"
            }
            TypeAction::Drop { names, if_exists, cascade } => {
                self.drop_types(names, *is_domain, *if_exists, *cascade)?;
                "DROP"
            }
        };
        Ok(format!("{verb} {noun}"))
    }

    /// The type of a new column or attribute, which the role must be allowed to use.
    pub fn usable_type(&self, name: &TypeName) -> Result<DataType> {
        let data_type = find_type(name, &self.catalog, self.scope())?;
        self.require_usable(data_type).map(|()| data_type)
    }

    pub fn require_usable(&self, data_type: DataType) -> Result<()> {
        let found = data_type.user_type().and_then(|(id, _)| self.catalog.user_type(id));
        found.map_or(Ok(()), |found| self.catalog.check_privilege(self.role(), found.id, Privilege::Usage))
    }

    /// The type, and the collation if one is named.
    fn attribute_type(&self, AttributeType { name, collation }: &AttributeType) -> Result<(DataType, Option<Oid>)> {
        let data_type = self.usable_type(name)?;
        Ok((data_type, collation.as_ref().map(|name| self.usable_collation(name, data_type)).transpose()?))
    }

    pub fn named_type(&self, name: &QualifiedName, is_domain: bool) -> Result<UserType> {
        let data_type = find_type(&TypeName::Custom(name.clone(), Vec::new()), &self.catalog, self.scope())?;
        let found = match data_type.user_type() {
            Some((id, false)) => self.catalog.user_type(id),
            Some((_, true)) => {
                return Err(err!(WRONG_OBJECT_TYPE, "{name} is an array type, and follows its element's"));
            }
            None => return Err(err!(INSUFFICIENT_PRIVILEGE, "permission denied: {name} is a built-in type")),
        };
        match found {
            _ if is_domain && data_type.domain.is_none() => Err(err!(WRONG_OBJECT_TYPE, "{name} is not a domain")),
            Some(found) => Ok((**found).clone()),
            None => {
                Err(err!(WRONG_OBJECT_TYPE, "{name} is a table's row type")
                    .with_hint("Alter or drop the table instead."))
            }
        }
    }

    fn owned_type(&self, name: &QualifiedName, is_domain: bool) -> Result<UserType> {
        let found = self.named_type(name, is_domain)?;
        self.catalog.check_owner(self.role(), found.id).map(|()| found)
    }

    /// Types and relations share a schema's names.
    pub fn require_free_type(&self, schema: Oid, name: &str) -> Result<()> {
        self.require_free(schema, name).map_err(|_| err!(DUPLICATE_OBJECT, "type \"{name}\" already exists"))
    }

    fn create_type(&mut self, name: &QualifiedName, definition: TypeDefinition, changes: &[TypeChange]) -> Result<()> {
        let (schema, name) = self.place_for(name)?;
        self.require_free_type(schema, name)?;
        let (id, name, owner, grants) =
            (self.catalog.allocate_id(), name.to_owned(), self.role(), UserType::default_grants());
        self.alter_type(UserType { id, schema, name, owner, definition, grants, comment: None }, changes)
    }

    fn bare_domain(&self, base: &AttributeType) -> Result<DomainDefinition> {
        let (base, collation) = self.attribute_type(base)?;
        if !base.is_storable() {
            return Err(err!(DATATYPE_MISMATCH, "\"{base}\" is not a valid base type for a domain"));
        }
        let default = base.own_domain().and_then(|id| self.catalog.domain(id)?.default.clone());
        Ok(DomainDefinition { base, collation, not_null: false, default, checks: Vec::new() })
    }

    fn alter_type(&mut self, mut subject: UserType, changes: &[TypeChange]) -> Result<()> {
        let (id, name) = (subject.id, subject.name.clone());
        for change in changes {
            match (change, &mut subject.definition) {
                (TypeChange::Object(change), _) => return self.change_object(id, change),
                (TypeChange::Comment(text), _) => subject.comment.clone_from(text),
                (_, TypeDefinition::Enum(labels)) => self.change_enum(&name, labels, change)?,
                (_, TypeDefinition::Domain(domain)) => self.change_domain(&name, domain, change)?,
                (_, TypeDefinition::Composite(composite)) => self.change_composite(&name, composite, change)?,
            }
        }
        self.catalog.put(subject);
        Ok(())
    }

    fn change_enum(&mut self, name: &str, labels: &mut Vec<Label>, change: &TypeChange) -> Result<()> {
        let place_of = |wanted: &str| {
            let place = labels.iter().position(|label| label.name == wanted);
            place.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "\"{wanted}\" is not an existing enum label"))
        };
        let taken = |label: &str| err!(DUPLICATE_OBJECT, "enum label \"{label}\" already exists");
        let is_taken = |wanted: &str| labels.iter().any(|label| label.name == wanted);
        match change {
            TypeChange::AddValue { label, .. } | TypeChange::RenameValue(_, label) if label.len() > NAME_BYTES_MAX => {
                return Err(err!(INVALID_NAME, "invalid enum label \"{label}\"")
                    .with_detail(format!("Labels must be {NAME_BYTES_MAX} bytes or less.")));
            }
            TypeChange::AddValue { label, if_not_exists, .. } if is_taken(label) => {
                return self.excuse(*if_not_exists, taken(label));
            }
            TypeChange::AddValue { .. } if labels.len() >= LABELS_MAX => {
                return Err(err!(PROGRAM_LIMIT_EXCEEDED, "an enum has at most {LABELS_MAX} labels"));
            }
            TypeChange::AddValue { label, beside, .. } => {
                let place = match beside {
                    Some((other, is_after)) => place_of(other)? + usize::from(*is_after),
                    None => labels.len(),
                };
                let rank = Label::rank_at(labels, place)?;
                labels.insert(place, Label { id: self.catalog.allocate_id(), name: label.clone(), rank });
            }
            TypeChange::RenameValue(old, new) => {
                let place = place_of(old)?;
                if is_taken(new) {
                    return Err(taken(new));
                }
                labels[place].name.clone_from(new);
            }
            _ => return Err(wrong_change(name, change)),
        }
        Ok(())
    }

    fn change_composite(&mut self, name: &str, composite: &mut CompositeDefinition, change: &TypeChange) -> Result<()> {
        let CompositeDefinition { attributes, last_attribute } = composite;
        let place_of = |wanted: &str| {
            let place = attributes.iter().position(|attribute| attribute.name == wanted);
            place.ok_or_else(|| err!(UNDEFINED_COLUMN, "column \"{wanted}\" of relation \"{name}\" does not exist"))
        };
        let type_of = |(attribute, declared): &AttributeDefinition| match self.attribute_type(declared)? {
            (data_type, collation) if data_type.is_storable() => Ok((data_type, collation)),
            (data_type, _) => Err(err!(INVALID_TABLE_DEFINITION, "column \"{attribute}\" has pseudo-type {data_type}")),
        };
        match change {
            TypeChange::AddAttribute((new, _)) | TypeChange::RenameAttribute(_, new) if place_of(new).is_ok() => {
                return Err(err!(DUPLICATE_COLUMN, "column \"{new}\" of relation \"{name}\" already exists"));
            }
            TypeChange::AddAttribute(_) if *last_attribute >= ATTRIBUTES_MAX => {
                return Err(err!(TOO_MANY_COLUMNS, "types can have at most {ATTRIBUTES_MAX} attributes"));
            }
            TypeChange::AddAttribute(definition) => {
                *last_attribute += 1;
                let (id, name, (data_type, collation)) = (*last_attribute, definition.0.clone(), type_of(definition)?);
                attributes.push(TypeAttribute { id, name, data_type, collation, comment: None });
            }
            TypeChange::RetypeAttribute(definition) => {
                let place = place_of(&definition.0)?;
                (attributes[place].data_type, attributes[place].collation) = type_of(definition)?;
            }
            TypeChange::RenameAttribute(old, new) => {
                let place = place_of(old)?;
                attributes[place].name.clone_from(new);
            }
            TypeChange::DropAttribute { name, if_exists } => match place_of(name) {
                Ok(place) => drop(attributes.remove(place)),
                Err(missing) => return self.excuse(*if_exists, missing),
            },
            _ => return Err(wrong_change(name, change)),
        }
        Ok(())
    }

    fn change_domain(&mut self, name: &str, domain: &mut DomainDefinition, change: &TypeChange) -> Result<()> {
        let DomainDefinition { base, not_null, default, checks, .. } = domain;
        let place_of = |wanted: &str| {
            let place = checks.iter().position(|check| check.name == wanted);
            place.ok_or_else(|| err!(UNDEFINED_OBJECT, "constraint \"{wanted}\" of domain \"{name}\" does not exist"))
        };
        match change {
            TypeChange::AddCheck { name: Some(new), .. } | TypeChange::RenameCheck(_, new) if place_of(new).is_ok() => {
                return Err(err!(DUPLICATE_OBJECT, "constraint \"{new}\" for domain \"{name}\" already exists"));
            }
            TypeChange::NotNull(wanted) => *not_null = *wanted,
            TypeChange::Default(value) => {
                *default = value.as_ref().map_or(Ok(None), |value| self.default_expression(value, *base))?;
            }
            TypeChange::AddCheck { name: given, expression, validated } => {
                let labels = std::iter::once("check".to_owned()).chain((1..).map(|number| format!("check{number}")));
                let mut names = labels.map(|label| super::naming::compose(name, "", &label));
                let name = given.clone().or_else(|| names.find(|name| place_of(name).is_err())).unwrap_or_default();
                let (id, expression) = self.domain_check(expression, *base)?;
                checks.push(DomainCheck { id, name, expression, validated: *validated, comment: None });
            }
            TypeChange::DropCheck { name, if_exists } => match place_of(name) {
                Ok(place) => drop(checks.remove(place)),
                Err(missing) => return self.excuse(*if_exists, missing),
            },
            TypeChange::RenameCheck(old, new) => place_of(old).map(|place| checks[place].name.clone_from(new))?,
            TypeChange::ValidateCheck(name) => place_of(name).map(|place| checks[place].validated = true)?,
            TypeChange::CommentOnCheck(name, text) => {
                place_of(name).map(|place| checks[place].comment.clone_from(text))?
            }
            _ => return Err(wrong_change(name, change)),
        }
        checks.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(())
    }

    /// A new check's id, and its text to store. It is read as a check of a table whose only column is `value`.
    fn domain_check(&mut self, expression: &Expression, base: DataType) -> Result<(Oid, String)> {
        let mut table = self.new_table(0, "", TableKind::Plain);
        append_column(&mut table, "value", base)?;
        Ok((table.id, self.row_expression(expression, &table, Some(DataType::BOOL))?.0))
    }

    fn drop_types(&mut self, names: &[QualifiedName], is_domain: bool, if_exists: bool, cascade: bool) -> Result<()> {
        let mut doomed = Vec::new();
        for name in names {
            match self.named_type(name, is_domain) {
                Ok(found) if self.catalog.owns(self.role(), found.schema) => doomed.push(found.id),
                Ok(found) => doomed.push(self.catalog.check_owner(self.role(), found.id).map(|()| found.id)?),
                Err(error) => self.excuse(if_exists && error.code == SqlState::UNDEFINED_OBJECT, error)?,
            }
        }
        self.remove_all(doomed, cascade)
    }

    /// COMMENT ON COLUMN, for a composite type. Returns whether `owner` names one.
    pub fn comment_on_attribute(&mut self, owner: &QualifiedName, name: &str, text: &Option<String>) -> Result<bool> {
        let Ok(mut subject) = self.named_type(owner, false) else { return Ok(false) };
        let TypeDefinition::Composite(composite) = &mut subject.definition else { return Ok(false) };
        self.catalog.check_owner(self.role(), subject.id)?;
        let attribute = composite.attributes.iter_mut().find(|attribute| attribute.name == name);
        let relation = name_parts(owner).join(".");
        let missing = || err!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{relation}\" does not exist");
        attribute.ok_or_else(missing)?.comment.clone_from(text);
        self.catalog.put(subject);
        Ok(true)
    }
}

fn wrong_change(name: &str, change: &TypeChange) -> Error {
    let kind = match change {
        TypeChange::AddValue { .. } | TypeChange::RenameValue(..) => "an enum",
        _ => "a composite type",
    };
    err!(WRONG_OBJECT_TYPE, "{name} is not {kind}")
}
