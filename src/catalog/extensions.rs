//! The extensions that a database has installed. Their code is built in, so a record only says that it may be used.

use crate::Catalog;
use henge_base::Oid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extension {
    pub id: Oid,
    pub name: String,
    /// The one that its functions and types may be qualified with.
    pub schema: Oid,
    pub owner: Oid,
    pub comment: Option<String>,
}

impl Catalog {
    pub fn extensions(&self, database: Oid) -> &[Extension] {
        self.database(database).map_or(&[], |database| &database.extensions)
    }

    pub fn extension(&self, database: Oid, name: &str) -> Option<&Extension> {
        self.extensions(database).iter().find(|extension| extension.name == name)
    }
}
