//! Who may read the past. It is decided by the roles and grants of now, or a REVOKE could be undone by time travel.

use henge_catalog::{BOOTSTRAP_ROLE, Catalog, Object};
use std::sync::Arc;

/// What has been dropped since has no grants left, so only a superuser reads it.
pub fn with_present_privileges(past: Arc<Catalog>, present: &Arc<Catalog>) -> Arc<Catalog> {
    if Arc::ptr_eq(&past, present) {
        return past;
    }
    let mut catalog = Catalog::clone(&past);
    past.roles().for_each(|role| catalog.remove(role.id));
    present.objects().filter(|object| matches!(object, Object::Role(_))).for_each(|role| catalog.put(role.clone()));
    for object in past.objects() {
        let successor = present.object(object.id()).filter(|successor| shows_the_same(object, successor));
        let access = successor.and_then(Object::access).unwrap_or((BOOTSTRAP_ROLE, &[]));
        if object.access().is_some_and(|former| former != access) {
            let mut object = object.clone();
            if let Some((owner, grants)) = object.access_mut() {
                (*owner, *grants) = (access.0, access.1.to_vec());
            }
            catalog.put(object);
        }
    }
    Arc::new(catalog)
}

/// A view may have been narrowed before it was granted.
fn shows_the_same(past: &Object, present: &Object) -> bool {
    !matches!((past, present), (Object::View(past), Object::View(present)) if past.query != present.query)
}
