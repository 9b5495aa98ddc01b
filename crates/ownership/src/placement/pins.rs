//! The part of placement that load has no say in: pins, exclusive pins and stock's methods.

use super::{Availability, Input, Method, Reason, Registration, StockShards, Warning};

/// What a replica may be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Sharer,
    /// Only the clusters whose home it is.
    Reserved,
    /// Nothing, and what it has leaves for this reason.
    Closed(Reason),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Home {
    pub replica: usize,
    pub reason: Reason,
}

/// Both lists run parallel to those of the input. At least one replica is a sharer.
pub(super) struct Homes {
    pub roles: Vec<Role>,
    pub homes: Vec<Option<Home>>,
    pub warnings: Vec<Warning>,
}

impl Homes {
    /// `None` if no replica can take anything.
    pub fn find(input: &Input<'_>, stock: &mut StockShards) -> Option<Self> {
        let mut this = Self {
            roles: roles(input)?,
            homes: Vec::new(),
            warnings: Vec::new(),
        };
        let table = match input.method {
            Method::Balanced => Vec::new(),
            method => stock.table(method, input.shard_count, input.clusters),
        };
        for (index, cluster) in input.clusters.iter().enumerate() {
            let by_method = table.get(index).copied().flatten();
            let home = cluster
                .registration
                .as_ref()
                .and_then(|it| this.home(input, it, by_method));
            this.homes.push(home);
        }
        this.reserve(input);
        Some(this)
    }

    pub fn sharers(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        (0..self.roles.len()).filter(|&index| self.roles[index] == Role::Sharer)
    }

    /// A shard without a live replica gives no home, so the others serve it until one returns.
    fn home(
        &mut self,
        input: &Input<'_>,
        cluster: &Registration,
        by_method: Option<u32>,
    ) -> Option<Home> {
        let exists = |shard: &u32| {
            let is_running = || {
                input
                    .replicas
                    .iter()
                    .any(|replica| replica.shard == Some(*shard))
            };
            *shard < input.shard_count.max(1) || input.method == Method::Balanced && is_running()
        };
        let pinned = cluster.pin.and_then(|pin| {
            let shard = u32::try_from(pin).ok().filter(exists);
            if shard.is_none() {
                self.warnings.push(Warning::NoSuchShard {
                    server: cluster.server.clone(),
                    pin,
                });
            }
            shard
        });
        let (shard, reason) = match pinned {
            Some(shard) => (shard, Reason::Pinned),
            None => (by_method?, Reason::Method),
        };
        let replica = self
            .sharers()
            .find(|&index| input.replicas[index].shard == Some(shard))?;
        Some(Home { replica, reason })
    }

    fn reserve(&mut self, input: &Input<'_>) {
        let housed = || {
            (input.clusters.iter().enumerate())
                .filter_map(|(index, cluster)| Some((index, cluster.registration.as_ref()?)))
        };
        let claims =
            |cluster: &Registration, home: Home| cluster.exclusive && home.reason == Reason::Pinned;
        for (index, cluster) in housed() {
            let Some(home) = self.homes[index].filter(|&home| claims(cluster, home)) else {
                continue;
            };
            if self.sharers().any(|other| other != home.replica) {
                self.roles[home.replica] = Role::Reserved;
            } else if input.replicas.len() >= input.shard_count as usize {
                // With fewer replicas than configured, the rest are probably still starting.
                self.warnings.push(Warning::NoRoomForExclusive {
                    server: cluster.server.clone(),
                });
            }
        }
        for (index, cluster) in housed() {
            let is_intruder = |home: &mut Home| {
                self.roles[home.replica] == Role::Reserved && !claims(cluster, *home)
            };
            if let Some(home) = self.homes[index].take_if(is_intruder)
                && let (Reason::Pinned, Some(pin)) = (home.reason, cluster.pin)
            {
                self.warnings.push(Warning::ShardReserved {
                    server: cluster.server.clone(),
                    pin,
                });
            }
        }
    }
}

fn roles(input: &Input<'_>) -> Option<Vec<Role>> {
    let exists = |wanted: &Availability| input.replicas.iter().any(|it| it.availability == *wanted);
    let best = [Availability::Available, Availability::Drained]
        .into_iter()
        .find(exists)?;
    let role = |availability| match availability {
        _ if availability == best => Role::Sharer,
        Availability::Drained => Role::Closed(Reason::Drained),
        _ => Role::Closed(Reason::Leaving),
    };
    Some(
        input
            .replicas
            .iter()
            .map(|replica| role(replica.availability))
            .collect(),
    )
}
