//! The functions and operators of extensions, which exist only where CREATE EXTENSION has been run.

use super::Binder;
use crate::functions::Function;
use crate::functions::extensions::Available;
use henge_base::{Result, err};

impl Binder<'_> {
    /// The name without its schema, if that is where the function's extension lies. Stored text may name any schema,
    /// since the extension may have moved since.
    pub(super) fn extension_function<'n>(&self, name: &'n str, is_stored: bool) -> &'n str {
        let Some((schema, own)) = name.split_once('.') else { return name };
        let (catalog, database) = (&self.context.catalog, self.context.database);
        // pgcrypto has a copy of this one.
        let provider =
            if own == "gen_random_uuid" { Available::named("pgcrypto") } else { Available::with_function(own) };
        let installed = provider.and_then(|provider| catalog.extension(database, provider.name));
        if installed.is_some_and(|it| is_stored || catalog.schema_name(it.schema) == schema) { own } else { name }
    }

    pub(super) fn require_extension(&mut self, function: &Function) -> Result<()> {
        let Some(extension) = function.extension() else { return Ok(()) };
        // The database's record lists its extensions, so the plan lasts only as long as that does.
        self.objects.insert(self.context.database);
        if self.context.catalog.extension(self.context.database, extension.name).is_some() {
            return Ok(());
        }
        let kind = if function.name.starts_with(char::is_alphabetic) { "function" } else { "operator" };
        let types = Vec::from_iter(function.arguments.iter().map(ToString::to_string)).join(", ");
        Err(err!(UNDEFINED_FUNCTION, "{kind} {}({types}) does not exist", function.name)
            .with_hint(format!("Run CREATE EXTENSION \"{}\" first.", extension.name)))
    }
}
