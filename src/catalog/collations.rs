//! The collations that users have made. A column or an index refers to one by its id, and stored SQL by its name.

use crate::Catalog;
use henge_base::Oid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collation {
    pub id: Oid,
    pub schema: Oid,
    pub name: String,
    pub owner: Oid,
    /// A BCP 47 tag, such as `de-u-co-phonebk`. Without one, it sorts by bytes.
    pub locale: Option<String>,
    /// Whether only texts with the same bytes are equal.
    pub deterministic: bool,
    pub comment: Option<String>,
}

impl Catalog {
    pub fn collations(&self, database: Oid) -> &[Collation] {
        self.database(database).map_or(&[], |database| &database.collations)
    }
}
