//! The tables, and the statements that clients run on them.

/// `root` and `child` share entity groups. `note` has its own, and an eventual index that must never decide a write.
/// `task` is adopted into the groups of `root`, and `step` through `task`, so both move when a task changes its root.
/// Triggers keep the number of each root's children in `tally`. The keys of `booking` are kept by checks.
pub const SCHEMA: &str = "
    CREATE TABLE root (id int PRIMARY KEY, v int, n int, code int UNIQUE) ENTITY GROUP ROOT;
    CREATE TABLE child (id int, k int, v int, tag int, peer int, PRIMARY KEY (id, k))
        IN TABLE root, ENTITY GROUP KEY (id) REFERENCES root ON DELETE CASCADE;
    CREATE TABLE note (id int PRIMARY KEY, root int REFERENCES root ON DELETE SET NULL, v int);
    CREATE INDEX note_by_root ON note (root) WITH (consistency = 'eventual');
    CREATE TABLE task (id int PRIMARY KEY, root int NOT NULL REFERENCES root ON DELETE CASCADE);
    CREATE TABLE step (id int PRIMARY KEY, task int NOT NULL REFERENCES task ON DELETE CASCADE, v int);
    ALTER TABLE root SET (entity_group_adopt = true);
    CREATE LOCAL INDEX step_by_task ON step (task);
    CREATE TABLE tally (id int PRIMARY KEY, children int NOT NULL);
    CREATE FUNCTION count_child() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN
        IF TG_OP = 'TRUNCATE' THEN DELETE FROM tally; RETURN NULL; END IF;
        INSERT INTO tally VALUES (coalesce(NEW.id, OLD.id), CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END)
            ON CONFLICT (id) DO UPDATE SET children = tally.children + excluded.children;
        RETURN NULL;
    END $$;
    CREATE TRIGGER count_child AFTER INSERT OR DELETE ON child FOR EACH ROW EXECUTE FUNCTION count_child();
    CREATE TRIGGER count_none AFTER TRUNCATE ON child EXECUTE FUNCTION count_child();
    CREATE FUNCTION miscounted() RETURNS bigint SECURITY DEFINER STABLE LANGUAGE sql AS $$
        SELECT count(*) FROM tally FULL JOIN (SELECT id, count(*) FROM child GROUP BY id) c USING (id)
        WHERE coalesce(children, 0) <> coalesce(c.count, 0) $$;
    CREATE FUNCTION set_group(which int, value int) RETURNS SETOF int LANGUAGE plpgsql AS $$ BEGIN
        UPDATE child SET v = value WHERE id = which;
        BEGIN
            UPDATE root SET v = -1, n = -1 WHERE id = which;
            RAISE division_by_zero;
        EXCEPTION WHEN division_by_zero THEN
            RETURN QUERY UPDATE root SET v = value WHERE id = which RETURNING n;
        END;
    END $$;
    CREATE FUNCTION copy_value(which int, other int, fallback int) RETURNS SETOF int LANGUAGE plpgsql AS $$
    DECLARE copied int := (SELECT v FROM root WHERE id = other); BEGIN
        UPDATE root SET v = coalesce(copied, fallback) WHERE id = which RETURNING v INTO copied;
        IF FOUND THEN RETURN NEXT copied; END IF;
    END $$;
    CREATE FUNCTION merge_child(which int, place int, value int, label int) RETURNS SETOF int LANGUAGE sql AS $$
        MERGE INTO child USING (SELECT) s ON id = which AND k = place
            WHEN MATCHED THEN UPDATE SET tag = label WHEN NOT MATCHED THEN INSERT VALUES (which, place, value, label);
        SELECT v FROM child WHERE id = which AND k = place $$;
    CREATE TABLE booking (id int PRIMARY KEY, seat int UNIQUE DEFERRABLE, start int,
        EXCLUDE USING gist (int4range(start, start + 2) WITH &&));
    CREATE FUNCTION book(which int, place int, since int) RETURNS SETOF int LANGUAGE sql AS $$
        MERGE INTO booking USING (SELECT) s ON id = which
            WHEN MATCHED AND start = since THEN DELETE WHEN MATCHED THEN UPDATE SET seat = place, start = since
            WHEN NOT MATCHED THEN INSERT VALUES (which, place, since);
        SELECT count(*) FROM booking WHERE id = which $$;
    CREATE ROLE clerk;
    GRANT ALL ON root, child, task, step, booking TO clerk";

/// Each key, code and tag is a number from 1 to one of these. They are few, so that transactions meet.
pub const ROOTS: usize = 3;
pub const CHILDREN: usize = 2;
pub const NOTES: usize = 2;
/// A statement names its task as it would a note, and its step as it would a child.
pub const TASKS: usize = NOTES;
pub const STEPS: usize = CHILDREN;
pub const LABELS: i32 = 8;
/// A statement names its booking by its note and its child together. There are as many seats.
pub const BOOKINGS: usize = NOTES * CHILDREN;

/// A part of the schema that comes and goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    UniqueTags,
    ValueIndex,
    /// A second foreign key from `child` to `root`.
    PeerKey,
    /// Forbids the last label as a tag.
    TagCheck,
    NotesForClerks,
    /// Undoes the adoption of `task` and `step`.
    Released,
}

pub const FEATURES: [Feature; 6] = [
    Feature::UniqueTags,
    Feature::ValueIndex,
    Feature::PeerKey,
    Feature::TagCheck,
    Feature::NotesForClerks,
    Feature::Released,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ReadGroup,
    ReadChild,
    ReadNote,
    ReadByCode,
    ReadByTag,
    ReadByValue,
    ReadRoots,
    ReadFamilies,
    ReadNotes,
    ReadStep,
    ReadStepsOfTask,
    ReadSteps,
    ReadBookings,
    /// Shows only whether the role may use `note`.
    ProbeNotes,
    VerifyIndexes,

    LockGroup,
    LockChild,
    LockPair,
    LockRoots,

    SetGroup,
    SetRoot,
    SetChild,
    SetCode,
    SetPeer,
    CopyValue,
    CountIfEqual,
    CountOrFail,
    UpsertRoot,
    UpsertByCode,
    InsertChild,
    UpsertChild,
    UpsertNote,
    DeleteChild,
    DeleteRoot,
    DeleteUnnoted,
    UpsertTask,
    UpsertStep,
    DeleteTask,
    Book,
    RotateSeats,

    AddFeature,
    DropFeature,
    TruncateChildren,
    RewriteRoots,
}

impl Kind {
    pub const QUERIES: [Self; 15] = [
        Self::ReadGroup,
        Self::ReadChild,
        Self::ReadNote,
        Self::ReadByCode,
        Self::ReadByTag,
        Self::ReadByValue,
        Self::ReadRoots,
        Self::ReadFamilies,
        Self::ReadNotes,
        Self::ReadStep,
        Self::ReadStepsOfTask,
        Self::ReadSteps,
        Self::ReadBookings,
        Self::ProbeNotes,
        Self::VerifyIndexes,
    ];
    pub const LOCKS: [Self; 4] = [Self::LockGroup, Self::LockChild, Self::LockPair, Self::LockRoots];
    /// Each returns the rows that it has written.
    pub const WRITES: [Self; 21] = [
        Self::SetGroup,
        Self::SetRoot,
        Self::SetChild,
        Self::SetCode,
        Self::SetPeer,
        Self::CopyValue,
        Self::CountIfEqual,
        Self::CountOrFail,
        Self::UpsertRoot,
        Self::UpsertByCode,
        Self::InsertChild,
        Self::UpsertChild,
        Self::UpsertNote,
        Self::DeleteChild,
        Self::DeleteRoot,
        Self::DeleteUnnoted,
        Self::UpsertTask,
        Self::UpsertStep,
        Self::DeleteTask,
        Self::Book,
        Self::RotateSeats,
    ];
    pub const SCHEMA_CHANGES: [Self; 4] =
        [Self::AddFeature, Self::DropFeature, Self::TruncateChildren, Self::RewriteRoots];

    pub fn uses_notes(self) -> bool {
        matches!(self, Self::ReadNote | Self::ReadNotes | Self::ProbeNotes | Self::UpsertNote | Self::DeleteUnnoted)
    }
}

/// A kind of statement, with every argument that any kind needs.
#[derive(Clone, Copy, Debug)]
pub struct Statement {
    pub kind: Kind,
    /// Two roots, perhaps the same.
    pub id: usize,
    pub other: usize,
    pub k: usize,
    pub note: usize,
    /// A tag or a code.
    pub label: i32,
    /// No other statement has this value, so a result that shows it names its writer.
    pub v: i32,
    pub feature: Feature,
}

impl Statement {
    /// Its booking and its seat, each counted from 1.
    pub fn booking(&self) -> (usize, i32) {
        ((self.note - 1) * CHILDREN + self.k, self.v % BOOKINGS as i32 + 1)
    }

    pub fn sql(&self) -> String {
        let Self { kind, id, other, k, note, label, v, feature } = *self;
        let newest_child = "(SELECT max(v) FROM child c WHERE c.id = r.id)";
        let the_child = format!("id = {id} AND k = {k}");
        let read_group = format!("SELECT v, n, {newest_child} FROM root r WHERE id = {id}");
        let read_child = format!("SELECT v, tag, peer FROM child WHERE {the_child}");
        match kind {
            Kind::ReadGroup => read_group,
            Kind::ReadChild => read_child,
            Kind::ReadNote => format!("SELECT root, v FROM note WHERE id = {note}"),
            Kind::ReadByCode => format!("SELECT id, v FROM root WHERE code = {label}"),
            Kind::ReadByTag => format!("SELECT id, k, tag FROM child WHERE tag BETWEEN 1 AND {LABELS}"),
            Kind::ReadByValue => format!("SELECT id, k, v FROM child WHERE v BETWEEN 1 AND {}", i32::MAX),
            Kind::ReadRoots => "SELECT * FROM root".into(),
            Kind::ReadFamilies => "SELECT c.*, r.v FROM child c LEFT JOIN root r ON r.id = c.id".into(),
            Kind::ReadNotes => "SELECT * FROM note".into(),
            Kind::ReadStep => format!("SELECT t.root, s.v FROM step s JOIN task t ON t.id = s.task WHERE s.id = {k}"),
            Kind::ReadStepsOfTask => format!("SELECT id, v FROM step WHERE task = {note}"),
            Kind::ReadSteps => "SELECT t.id, t.root, s.id, s.v FROM task t LEFT JOIN step s ON s.task = t.id".into(),
            Kind::ReadBookings => "SELECT * FROM booking".into(),
            Kind::ProbeNotes => "SELECT v FROM note WHERE false".into(),
            Kind::VerifyIndexes => "SELECT count(*) + miscounted() FROM henge.verify_indexes()".into(),

            Kind::LockGroup => read_group + " FOR UPDATE",
            Kind::LockChild => read_child + " FOR UPDATE",
            Kind::LockPair => format!("SELECT id, v FROM root WHERE id IN ({id}, {other}) FOR UPDATE"),
            Kind::LockRoots => "SELECT * FROM root FOR UPDATE".into(),

            // About half of these are calls of functions that do the same in several steps.
            Kind::SetGroup if v % 2 == 0 => format!("SELECT set_group({id}, {v})"),
            Kind::CopyValue if v % 2 == 0 => format!("SELECT copy_value({id}, {other}, {v})"),
            Kind::UpsertChild if v % 2 == 0 => format!("SELECT merge_child({id}, {k}, {v}, {label})"),
            Kind::SetGroup => format!(
                "WITH children AS (UPDATE child SET v = {v} WHERE id = {id}) \
                 UPDATE root SET v = {v} WHERE id = {id} RETURNING n"
            ),
            Kind::SetRoot => format!("UPDATE root SET v = {v} WHERE id = {id} RETURNING n"),
            Kind::SetChild => format!("UPDATE child SET v = {v} WHERE {the_child} RETURNING tag"),
            Kind::SetCode => format!("UPDATE root SET code = {label} WHERE id = {id} RETURNING v"),
            Kind::SetPeer => format!(
                "UPDATE child SET peer = (SELECT code FROM root WHERE id = {other}) WHERE {the_child} RETURNING peer"
            ),
            Kind::CopyValue => format!(
                "UPDATE root SET v = coalesce((SELECT v FROM root WHERE id = {other}), {v}) WHERE id = {id} RETURNING v"
            ),
            Kind::CountIfEqual => {
                format!("UPDATE root r SET n = n + 1 WHERE id = {id} AND v = {newest_child} RETURNING v, n")
            }
            Kind::CountOrFail => format!(
                "UPDATE root r SET n = n + 1 / CASE WHEN v = {newest_child} THEN 1 ELSE 0 END \
                 WHERE id = {id} RETURNING v, n"
            ),
            Kind::UpsertRoot => format!(
                "INSERT INTO root VALUES ({id}, {v}, 0, NULL) ON CONFLICT (id) DO UPDATE SET n = root.n + 1 RETURNING v, n"
            ),
            Kind::UpsertByCode => format!(
                "INSERT INTO root VALUES ({id}, {v}, 0, {label}) ON CONFLICT (code) DO UPDATE SET v = {v} RETURNING id, n"
            ),
            Kind::InsertChild => {
                format!(
                    "INSERT INTO child VALUES ({id}, {k}, (SELECT v FROM root WHERE id = {id}), {label}) RETURNING v"
                )
            }
            Kind::UpsertChild => format!(
                "INSERT INTO child VALUES ({id}, {k}, {v}, {label}) \
                 ON CONFLICT (id, k) DO UPDATE SET tag = excluded.tag RETURNING v"
            ),
            Kind::UpsertNote => format!(
                "INSERT INTO note VALUES ({note}, {id}, {v}) ON CONFLICT (id) DO UPDATE SET root = excluded.root RETURNING v"
            ),
            Kind::DeleteChild => format!("DELETE FROM child WHERE {the_child} RETURNING v"),
            Kind::DeleteRoot => format!("DELETE FROM root WHERE id = {id} RETURNING v"),
            Kind::DeleteUnnoted => format!(
                "DELETE FROM root r WHERE id = {id} AND NOT EXISTS (SELECT FROM note WHERE note.root = r.id) RETURNING v"
            ),
            Kind::UpsertTask => format!(
                "INSERT INTO task VALUES ({note}, {id}) ON CONFLICT (id) DO UPDATE SET root = excluded.root RETURNING root"
            ),
            Kind::UpsertStep => format!(
                "INSERT INTO step VALUES ({k}, {note}, {v}) ON CONFLICT (id) DO UPDATE SET task = excluded.task RETURNING v"
            ),
            Kind::DeleteTask => format!("DELETE FROM task WHERE id = {note} RETURNING root"),
            Kind::Book => format!("SELECT book({}, {}, {label})", self.booking().0, self.booking().1),
            Kind::RotateSeats => format!("UPDATE booking SET seat = seat % {BOOKINGS} + 1 RETURNING id, seat"),

            Kind::AddFeature => match feature {
                Feature::UniqueTags => "CREATE UNIQUE INDEX by_tag ON child (tag)".into(),
                Feature::ValueIndex => "CREATE INDEX by_value ON child (v)".into(),
                Feature::PeerKey => {
                    "ALTER TABLE child ADD CONSTRAINT peer_key FOREIGN KEY (peer) REFERENCES root (code)".into()
                }
                Feature::TagCheck => format!("ALTER TABLE child ADD CONSTRAINT tag_check CHECK (tag <> {LABELS})"),
                Feature::NotesForClerks => "GRANT ALL ON note TO clerk".into(),
                Feature::Released => "ALTER TABLE root RESET (entity_group_adopt)".into(),
            },
            Kind::DropFeature => match feature {
                Feature::UniqueTags => "DROP INDEX by_tag".into(),
                Feature::ValueIndex => "DROP INDEX by_value".into(),
                Feature::PeerKey => "ALTER TABLE child DROP CONSTRAINT peer_key".into(),
                Feature::TagCheck => "ALTER TABLE child DROP CONSTRAINT tag_check".into(),
                Feature::NotesForClerks => "REVOKE ALL ON note FROM clerk".into(),
                Feature::Released => "ALTER TABLE root SET (entity_group_adopt = true)".into(),
            },
            Kind::TruncateChildren => "TRUNCATE child".into(),
            Kind::RewriteRoots => "ALTER TABLE root ALTER n TYPE int USING n + 100".into(),
        }
    }
}
