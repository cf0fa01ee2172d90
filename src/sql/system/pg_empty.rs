//! The tables of `pg_catalog` for kinds of objects that Henge does not have. Clients join them all the same.

use super::Tables;
use henge_base::Oid;

#[rustfmt::skip]
const TABLES: &[(Oid, &str, &str)] = &[
    (1417, "pg_foreign_server", "oid oid, srvname name, srvowner oid, srvfdw oid, srvoptions text[]"),
    (2611, "pg_inherits", "inhrelid oid, inhparent oid, inhseqno int4, inhdetachpending bool"),
    (2618, "pg_rewrite", "oid oid, rulename name, ev_class oid, ev_type char, ev_enabled char, is_instead bool"),
    
    (3118, "pg_foreign_table", "ftrelid oid, ftserver oid, ftoptions text[]"),
    (3350, "pg_partitioned_table", "partrelid oid, partstrat char, partnatts int2, partdefid oid, partattrs int2vector"),
    (3381, "pg_statistic_ext", "oid oid, stxrelid oid, stxname name, stxnamespace oid, stxowner oid, \
        stxstattarget int4, stxkeys int2vector, stxkind \"char\"[]"),
    (6104, "pg_publication", "oid oid, pubname name, pubowner oid, puballtables bool, pubinsert bool, pubupdate bool, \
        pubdelete bool, pubtruncate bool, pubviaroot bool"),
    (6106, "pg_publication_rel", "oid oid, prpubid oid, prrelid oid, prqual text, prattrs int2vector"),
    (6237, "pg_publication_namespace", "oid oid, pnpubid oid, pnnspid oid"),
];

pub fn declare(tables: &mut Tables) {
    for (oid, name, columns) in TABLES {
        tables.add_fixed(*oid, name, columns, |_| Vec::new());
    }
}
