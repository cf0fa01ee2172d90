//! Safety rules that the simulator switches off, one at a time, to show that its checks notice.
//! The switches exist only with the `testing` feature, which the shipped program is built without.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// A node accepts only in the view that it has installed and promised.
    AcceptOnlyInInstalledView,
    /// A replica reports a record as durable only once it is synced.
    SyncBeforeAcknowledging,
    /// A record is visible only once every roster coordinator has heard of it.
    InvalidateEveryCoordinator,
    /// A current read waits until the entries that it knows of are visible.
    ReadWaitsUntilVisible,
    /// A restarted node neither proposes nor holds a lease in a view that it installed before.
    RestartedNodeStandsBack,
    /// A restarted node assumes that it has just granted everyone a lease.
    RestartAssumesGrants,
    /// The id of an attempt to commit leaves its node only once no restart could issue it again.
    AttemptIdsOutliveRestarts,
    /// A view starts only once the leases of those who did not promise have run out.
    OutwaitOldLeases,
    /// A node installs a view only once it holds everything that the view keeps.
    InstallHoldsAllKept,
    /// A node installs a view once, and never below its promise.
    InstallOnceAndAbovePromise,
    /// A dropped record is in doubt until a view starts without it.
    DroppedRecordIsInDoubt,
    /// An announcement counts only once the proposals made before it are applied.
    AnnouncementAwaitsProposals,
    /// A new view starts above every ceiling that was granted to an absent node.
    StartAboveCeilings,
    /// A transaction that reads outside the groups it writes has those reads checked after it prepares.
    CheckReadsAfterPreparing,
    /// That check fails on another transaction's prepared write.
    CheckHonoursPreparedWrites,
    /// A leader that has heard of a schema change commits nothing that was prepared before it.
    SchemaChangeAbortsPrepared,
    /// A writer waits for the read locks of a commit that another leader is logging.
    WritersHonourReadLocks,
    /// Every share of a parallel commit is logged in the view in which it began, or not at all.
    SharesLandInOneView,
    /// Recovery commits a staged attempt whose intents are all there.
    RecoveryCommitsWhatIsStaged,
    /// A group stays with its leader while reads are locked in it.
    ReadLocksKeepTheLeader,
    /// A transaction's plain reads are made, or confirmed, at a time that covers the versions that it has locked.
    ReadsAgreeWithLocks,
    /// An object that a statement first uses after the catalog has moved is compared with the version it was planned on.
    LateDependenciesAreCompared,
    /// A table counts as changed when the foreign keys that point at it have.
    ReferencesAreCompared,
    /// Timestamps follow the time that a majority of clocks bear out, and not the node's own wall clock.
    TimeNeedsMajority,
    /// A moment for which the timestamps did not keep true time is refused.
    DoubtfulMomentsAreRefused,
    /// A read of a time that no node has reached waits for it, and moves no clock.
    ReadsWaitForTheClock,
    /// A leader dates no write until it has heard a majority of the clocks.
    WritesWaitForTheTime,
    /// A leader that finds an attempt too old gives the sender its clock.
    LeaderTellsItsClock,
    /// Nothing is read below the mark of discarded history, whatever the retention.
    ReadsStayAboveTheMark,
    /// That mark is durable before anything is discarded.
    MarkIsSyncedFirst,
    /// A replica that copies a peer's store takes on the peer's mark.
    MarkComesWithCopies,
    /// A shard's new owner takes on the old owner's mark for it.
    MarkMovesWithShards,
    /// A forwarded commit whose decision may have expired has an unknown outcome.
    ForgottenOutcomeIsUnknown,
    /// A request whose record has expired cannot write another.
    RequestIsRecordedOnce,
    /// A replica that has heard of a table intent proposes nothing, and opens no group, until it has applied it.
    TableIntentsAreAwaited,
    /// A large commit takes its timestamp only when no other intent is left on its tables.
    LargeCommitOutwaitsRivals,
    /// A large commit checks the reads that it has spilled.
    SpilledReadsAreChecked,
    /// A large commit checks that the catalog at its timestamp is the one that it was planned on.
    LargeCommitChecksCatalog,
    /// A table intent is resolved only by a leader that has applied all its writes.
    TablesAreFreedLast,
    /// Recovery loads the chunks of a large commit that was decided.
    RecoveryLoadsChunks,
    /// No share of a parallel commit is logged beside a table intent, which its read locks did not keep out.
    ParallelCommitsAvoidTableIntents,
}

impl Rule {
    /// Whether a node that was told to omit `omitted` keeps this rule. Outside tests, it is the constant `true`.
    #[inline]
    pub fn is_kept(self, omitted: Option<Rule>) -> bool {
        !cfg!(feature = "testing") || omitted != Some(self)
    }
}
