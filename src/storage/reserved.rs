//! The table ids that Henge keeps for itself, all in one place so that no two collide.
//!
//! They are part of the stored format: an id is never changed or used again, and another layout takes a new one.
//! A table whose rows form entity groups of their own is also the root of those groups.

use henge_base::Oid;

/// In each replica group's catalog shard: the row that every change to that copy of the catalog rewrites.
/// Its timestamp is the catalog's version.
pub const CATALOG_HEAD: Oid = 1;
/// Beside it: the catalog's objects, by id.
pub const CATALOG_OBJECTS: Oid = 2;
/// In the system shard: the cluster's configurations, by number.
pub const CONFIGS: Oid = 3;
/// Beside them: the configuration that each administrative request made.
pub const CONFIG_REQUESTS: Oid = 4;
/// In the system shard: the span of time for which each retired replica group left its past schemas.
pub const SCHEMA_ARCHIVES: Oid = 5;
/// Beside them: the versions of catalog objects in those archives.
pub const ARCHIVED_OBJECTS: Oid = 6;
/// In each copy of the catalog: when each recently dropped storage id left it.
pub const CATALOG_DROPS: Oid = 7;
/// Beside them: keys that are locked and never written, one for each part of the catalog.
pub const CATALOG_LOCKS: Oid = 8;

/// In a user's entity group: messages waiting to be sent.
pub const OUTBOX: Oid = 1024;
/// Beside them: the last numbers given to the group's outgoing and incoming messages.
pub const MESSAGE_COUNTERS: Oid = 1025;
/// In the system shard: sequences' counters.
pub const SEQUENCES: Oid = 1026;

/// The leases of the nodes whose sessions hold advisory locks.
pub const ADVISORY_LEASES: Oid = 2048;
/// Who holds each advisory lock.
pub const ADVISORY_HOLDS: Oid = 2049;
/// The outcomes of clients' requests, by request id.
pub const REQUEST_RECORDS: Oid = 2050;
/// The planner's statistics, by the storage id of their table.
pub const STATISTICS: Oid = 2060;
/// Beside them: the version of each, and the newest of all.
pub const STATISTICS_VERSIONS: Oid = 2061;
/// The latest notifications of each database, which listeners read from its log.
pub const NOTIFICATIONS: Oid = 2070;
/// In every shard: the root of the one group whose log holds table intents and chunks. It has no rows.
pub const LARGE_COMMITS: Oid = 2090;

/// In the primary group of a parallel commit, only ever as an intent: the list of its leaders' groups. It is the last
/// id of all, since an attempt's parts in a group are in the order of their keys.
pub const STAGING_RECORDS: Oid = Oid::MAX;

/// In each data shard: a tombstone with the time of the latest purge there, by the node that led it.
pub const PURGES: Oid = 2080;
/// In one group: the record of each erasure of an entity group, by its transaction.
pub const ERASURES: Oid = 2081;
/// Beside them: an empty row for each that is still being seen to.
pub const UNFINISHED_ERASURES: Oid = 2082;
/// Beside them: a time by which all the finished ones had finished.
pub const ERASURES_FINISHED_AT: Oid = 2083;
/// Beside them, and only in their history: the transactions across groups of which an erasure has purged a part.
pub const PARTLY_ERASED: Oid = 2084;

/// Ids from here on are given to users' objects.
pub const FIRST_USER_OID: Oid = 16384;
