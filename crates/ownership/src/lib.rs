//! Who owns which Application: the protocol as a state machine, and placement.
//!
//! Nothing here does I/O or reads a clock. A driver feeds a [`Replica`] with what the hub says and
//! sends the writes it asks for, and the rest of the process gets its [`Permit`]s from the
//! [`Gate`]. `docs/ownership.md` describes the protocol.

mod gate;
mod hub;
mod member;
mod names;
mod permit;
pub mod placement;
mod quarantine;
mod record;
mod replica;
mod report;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
mod view;
mod workload;

pub use gate::Gate;
pub use hub::{
    Change, Content, Name, Revision, Snapshot, Stored, Uid, Version, WatchEvent, Write, WriteResult,
};
pub use member::{Incarnation, MAX_NOTES, MAX_VOUCHES, Member, Note, State, Vouch};
pub use names::{AppHash, BadDestination, Destination, RecordKey, ReplicaId, Slice};
pub use permit::{ClusterPermit, NotOwner, Permit, READ_VALIDITY};
pub use record::{Cause, Entry, Holder, MOVES_KEPT, Move, Record, Successor};
pub use replica::{Output, Replica, Settings};
pub use report::{HeldSlice, Holding, Holdings, Notice, Quarantine};
pub use time::{LONGEST_TERM, STANDARD_TERM, Time, eviction_wait};
pub use workload::Workload;
