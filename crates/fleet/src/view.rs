//! The fleet as the Leases describe it, for commands and the page.

use std::sync::Arc;

use jiff::Timestamp;
use tiphys_client::{Connection, Error};
use tiphys_ownership::{
    AppHash, Content, Destination, Entry, Member, Name, Record, ReplicaId, Stored,
};

use crate::format::timestamp;
use crate::leases::Leases;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FleetView {
    /// Oldest first. Those lately evicted are among them, and so is one that has died while no
    /// other was alive to evict it: look at `renewed`.
    pub replicas: Vec<ReplicaView>,
    /// In order of destination.
    pub records: Vec<Arc<Record>>,
    /// Each Lease that is damaged or of a newer format, with what to do about it.
    pub unreadable: Vec<(Name, Arc<str>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaView {
    pub id: ReplicaId,
    pub member: Arc<Member>,
    /// By the hub's clock.
    pub joined: Timestamp,
    /// By the replica's clock.
    pub renewed: Timestamp,
}

impl FleetView {
    /// Reads the Leases without joining.
    pub async fn load(connection: &Connection, namespace: &str) -> Result<Self, Error> {
        let leases = Leases {
            connection: connection.clone(),
            namespace: namespace.to_owned(),
        };
        Ok(Self::of(&leases.list().await?.leases))
    }

    pub fn of<'a>(leases: impl IntoIterator<Item = &'a Stored>) -> Self {
        let mut view = Self::default();
        for stored in leases {
            match (stored.name, &stored.content) {
                (Name::Replica(id), Content::Member(member)) => view.replicas.push(ReplicaView {
                    id,
                    member: member.clone(),
                    joined: Timestamp::from_second(stored.created).unwrap_or_default(),
                    renewed: timestamp(member.renewed),
                }),
                (_, Content::Record(record)) => view.records.push(record.clone()),
                (name, Content::Unreadable(problem)) => {
                    view.unreadable.push((name, problem.clone()))
                }
                (Name::Record(_), Content::Member(_)) => {}
            }
        }
        view.replicas
            .sort_by_key(|replica| (replica.joined, replica.id));
        view.records
            .sort_by(|a, b| a.destination.cmp(&b.destination));
        view
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.replicas.iter().map(|replica| &*replica.member)
    }

    pub fn replica(&self, id: ReplicaId) -> Option<&ReplicaView> {
        self.replicas.iter().find(|replica| replica.id == id)
    }

    pub fn record(&self, destination: &Destination) -> Option<&Record> {
        let index = self
            .records
            .binary_search_by_key(&destination, |record| &record.destination);
        self.records.get(index.ok()?).map(Arc::as_ref)
    }

    /// The slice that an Application falls in.
    pub fn entry(&self, destination: &Destination, hash: AppHash) -> Option<&Entry> {
        self.record(destination)?.entry(hash)
    }

    /// The owner, if it has a Lease and has not been evicted.
    pub fn live_owner(&self, entry: &Entry) -> Option<&ReplicaView> {
        let owner = self.replica(entry.owner_id()?)?;
        (!owner.member.state.is_final()).then_some(owner)
    }
}
