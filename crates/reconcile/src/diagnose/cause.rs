//! The reasons for which an Application is or is not deployed. No text here names anything, so the
//! status page may show all of it.

use serde::Serialize;

/// From the least to the most in need of a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum State {
    Deployed,
    /// It will get there by itself.
    Progressing,
    /// It is as somebody chose it to be.
    Waiting,
    /// It cannot be checked, or is stuck.
    Blocked,
}

impl From<State> for &'static str {
    fn from(state: State) -> Self {
        match state {
            State::Deployed => "deployed",
            State::Progressing => "progressing",
            State::Waiting => "waiting",
            State::Blocked => "blocked",
        }
    }
}

/// What is said of every Application with one cause.
#[derive(Clone, Copy, Debug)]
pub struct Words {
    /// For programs.
    pub code: &'static str,
    pub state: State,
    pub summary: &'static str,
    /// What happens if nobody acts. It may be empty, as may the remedy.
    pub next: &'static str,
    /// `APP` stands for the Application.
    pub remedy: &'static str,
}

macro_rules! causes {
    ($($name:ident $code:literal $state:ident $summary:literal $next:literal $remedy:literal;)*) => {
        /// The widest and most urgent come first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        #[serde(into = "&str")]
        pub enum Cause { $($name,)* }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn words(self) -> Words {
                match self {
                    $(Self::$name => Words {
                        code: $code,
                        state: State::$state,
                        summary: $summary,
                        next: $next,
                        remedy: $remedy,
                    },)*
                }
            }
        }
    };
}

causes! {
    NoController "no-controller" Blocked "no controller is running"
        "Nothing deploys, and every status stays as it was, until a replica starts."
        "Check the controller's pods and their last log lines. After a return to stock, delete the Leases named tiphys-*.";
    Unowned "unowned" Blocked "no live replica owns it"
        "A replica takes it as soon as one is able to."
        "Run `tiphys status`, and read the log of a replica.";
    Quarantined "quarantined" Blocked "its slice has crashed two owners in a row"
        "One replica retries it, with growing pauses."
        "Read the last log lines of those owners. Pause the culprit with skip-reconcile.";
    RepoServerDown "repo-server-down" Blocked "the repo-server does not answer"
        "No new commit is seen or deployed until it does. It is asked again by itself."
        "Check the repo-server's pods, and the NetworkPolicies that lead to them.";
    ClusterUnreachable "cluster-unreachable" Blocked "the cluster cannot be read"
        "Nothing there is changed. The connection is retried by itself."
        "Fix the network, or the credentials or rights of the cluster's Secret. No restart is needed.";
    ClusterListing "cluster-listing" Blocked "its cluster is still being listed"
        "It is checked as soon as the kinds that it uses have been listed."
        "Wait. If the lists take too long, look at the load on that API server, or leave large kinds out with resource.exclusions.";
    UnresolvedDestination "unresolved-destination" Blocked "the destination is not a registered cluster"
        "It is checked as soon as the destination resolves."
        "Register the cluster, or correct spec.destination.";
    Stale "stale" Blocked "it is not being checked"
        "Its status may be out of date."
        "Run `tiphys doctor`, which says why its controller neglects it.";
    UnansweredRefresh "unanswered-refresh" Blocked "a request for a refresh goes unanswered"
        "Its status may be out of date."
        "Run `tiphys doctor`, which says why its controller neglects it.";
    SyncNotStarted "sync-not-started" Blocked "a requested sync has not started"
        "It starts when its controller has a free operation processor."
        "Run `tiphys doctor`. If other syncs hold the processors, raise --operation-processors.";
    UnknownField "unknown-field" Blocked "it or its project sets a field that this Tiphys does not know"
        "Nothing is synced or deleted for it, since the field may be there to prevent that."
        "Upgrade Tiphys, remove the field, or list it in tiphys.acceptUnknownFields in argocd-cm.";
    InvalidSpec "invalid-spec" Blocked "its spec is refused"
        "It is checked again when it or its project changes."
        "Correct the Application, or have its project permit it.";
    SourceError "source-error" Blocked "its source cannot be rendered"
        "It is rendered again at the next commit or periodic check."
        "Correct the source or the repository's credentials, then run `argocd app get APP --hard-refresh`.";
    HydrationFailed "hydration-failed" Blocked "its dry source is not being hydrated"
        "What was hydrated last stays deployed. A run that has failed is retried by itself."
        "Fix what the error names: the dry source, the commit server, the right to push, or hydrator.enabled.";
    Error "error-condition" Blocked "the controller reports an error"
        "It is tried again at the next check."
        "Fix what the condition names.";
    DeletionHeld "deletion-held" Blocked "some of its objects are held back from deletion"
        "They stay until the reason has gone, or somebody confirms."
        "Look at `argocd app diff APP`, and do as the condition says.";
    StuckDeletion "stuck-deletion" Blocked "its deletion does not finish"
        "The controller keeps trying, and removes its finalizers when the objects are gone."
        "Fix what holds the objects. Removing the Application's finalizers ends it, and leaves them behind.";
    StuckSync "stuck-operation" Blocked "its sync does not end"
        "It waits until that is over, or until the controller's --sync-timeout."
        "Fix what the sync waits for, or run `argocd app terminate-op APP`.";
    SyncKeepsFailing "sync-keeps-failing" Blocked "its sync keeps failing"
        "The sync is retried until its retry limit."
        "Fix what the error names, or run `argocd app terminate-op APP`.";
    SyncFailed "sync-failed" Blocked "its sync has failed"
        "This revision is not tried again by itself."
        "Push a fix, or remove the cause and run `argocd app sync APP`.";
    SyncRefused "sync-refused" Blocked "its automated sync is held back"
        "It is weighed again at each check."
        "Do as the condition says, or look at `argocd app diff APP` and sync by hand.";
    SharedObject "shared-object" Blocked "another Application claims one of its objects"
        "Each sync of either takes the object from the other."
        "Remove the object from one of the two.";
    SelfHealLoop "self-heal-loop" Blocked "it drifts again after every self-heal"
        "It is healed again, with growing pauses."
        "Stop what changes the object, take the field out of Git, or list it in ignoreDifferences.";
    SyncWindow "sync-window" Blocked "a sync window holds its sync"
        "The sync goes ahead when the windows allow it."
        "Wait, or see `argocd proj windows list`. A window with manualSync admits a sync by hand.";
    Degraded "degraded" Blocked "an object of it is not healthy"
        "No sync mends that while Git stays the same."
        "Look at the object and its Pods: `argocd app get APP --output tree=detailed`.";
    StuckRollout "stuck-rollout" Blocked "it does not become healthy"
        "It is assessed again whenever one of its objects changes."
        "Look at the object and its Pods: `argocd app get APP --output tree=detailed`.";

    Paused "paused" Waiting "skip-reconcile pauses it or its cluster"
        "Its status stays as it was."
        "Remove the annotation argocd.argoproj.io/skip-reconcile.";
    NeedsSync "needs-sync" Waiting "it differs from Git, and has no automated sync"
        "It stays so until somebody syncs it."
        "Look at `argocd app diff APP`, and run `argocd app sync APP`.";
    NeedsPrune "needs-prune" Waiting "it has objects that Git no longer has, and does not prune"
        "They stay until somebody prunes them."
        "Look at `argocd app diff APP`, and run `argocd app sync APP --prune`.";
    Drifted "drifted" Waiting "it differs from Git, and does not self-heal"
        "It stays so until the next commit or sync."
        "Look at `argocd app diff APP`, and run `argocd app sync APP`.";
    Suspended "suspended" Waiting "an object of it is suspended"
        "It stays so until that object is resumed." "";

    ChangingOwner "changing-owner" Progressing "it is between two owners"
        "A replica takes it within seconds." "";
    Unchecked "unchecked" Progressing "it awaits its first check" "" "";
    Deleting "deleting" Progressing "it is being deleted" "" "";
    DeletionPutOff "deletion-put-off" Progressing "its deletions wait to learn what other Applications want"
        "They go ahead when that is known, or after five minutes." "";
    Retrying "retrying" Progressing "its sync has failed, and is being retried"
        "The sync is retried until its retry limit." "";
    SyncEnded "sync-ended" Progressing "its last sync ended with an error"
        "Another follows if an outage ended it." "";
    AwaitingRepoServer "awaiting-repo-server" Progressing "its sync waits for the repo-server"
        "It goes on when that answers. The attempt fails after --repo-error-grace-period-seconds." "";
    SyncQueued "sync-queued" Progressing "its sync has not taken a step yet"
        "It begins when an operation processor is free and its source is rendered. People's syncs go first, then the oldest." "";
    Syncing "syncing" Progressing "a sync is under way" "" "";
    SyncDue "sync-due" Progressing "it differs from Git"
        "An automated sync follows." "";
    RollingOut "rolling-out" Progressing "it is synced, and not healthy yet" "" "";

    Deployed "deployed" Deployed "it is Synced and Healthy" "" "";
}

impl Cause {
    pub fn state(self) -> State {
        self.words().state
    }

    /// Whether Applications share it only with others of their own cluster.
    pub fn is_by_cluster(self) -> bool {
        use Cause::*;
        matches!(
            self,
            Unowned
                | Quarantined
                | ClusterUnreachable
                | ClusterListing
                | UnresolvedDestination
                | Stale
                | UnansweredRefresh
                | SyncNotStarted
        )
    }
}

impl From<Cause> for &'static str {
    fn from(cause: Cause) -> Self {
        cause.words().code
    }
}
