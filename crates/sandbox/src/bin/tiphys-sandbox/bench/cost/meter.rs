//! What the controller's replicas spend between two moments.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use tiphys_sandbox::{AuditEvent, Cluster, Controller, Redis, Usage};

use super::world::World;

/// Summed over replicas.
#[derive(Debug, Clone, Copy)]
pub struct Cost {
    pub wall: Duration,
    /// The CPU is that of the phase. The heap is that at its end, and the peak that since the
    /// replicas started.
    pub usage: Usage,
    pub application_writes: u64,
    pub hub_requests: u64,
    pub destination_requests: u64,
    pub counters: Counters,
}

#[derive(Debug, Clone, Copy)]
pub struct Counters {
    pub destination_bytes: u64,
    pub repo_server_calls: u64,
    /// The repo-server's too.
    pub redis_commands: u64,
    /// Of the hub's API server, etcd, the repo-server with the programs that it runs, and Redis.
    pub neighbours_cpu: Duration,
}

impl Counters {
    fn read(world: &World) -> Result<Self> {
        let metrics = world.argo.repo_server()?.metrics()?;
        let calls = metrics
            .lines()
            .filter(|line| line.starts_with("grpc_server_started_total"));
        let (hub, theirs) = (world.argo.hub(), world.argo.redis()?);
        let neighbours = [
            hub.process(),
            hub.etcd(),
            world.argo.repo_server()?.process(),
            theirs.process(),
            world.redis.process(),
        ];
        Ok(Self {
            destination_bytes: world
                .destinations
                .iter()
                .map(|each| each.link.bytes_forwarded())
                .sum(),
            repo_server_calls: calls
                .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
                .sum::<f64>() as u64,
            // We read the trees from the controller's Redis ourselves.
            redis_commands: commands(&world.redis, &["get"])? + commands(theirs, &[])?,
            neighbours_cpu: (neighbours.iter().map(|it| it.cpu_with_children()))
                .sum::<Result<_>>()?,
        })
    }
}

fn commands(redis: &Redis, left_out: &[&str]) -> Result<u64> {
    let counts: String = redis.command(&["INFO", "commandstats"])?;
    let is_work = |line: &&str| {
        let mut ours = ["auth", "client", "hello", "info"].iter().chain(left_out);
        !ours.any(|name| line.starts_with(&format!("cmdstat_{name}")))
    };
    let count = |line: &str| line.split(['=', ',']).nth(1)?.parse::<u64>().ok();
    Ok(counts.lines().filter(is_work).filter_map(count).sum())
}

pub struct Meter {
    start: Timestamp,
    cpu: Duration,
    counters: Counters,
}

impl Meter {
    pub fn start(world: &World, replicas: &[Controller]) -> Result<Self> {
        Ok(Self {
            counters: Counters::read(world)?,
            cpu: usage(replicas)?.cpu,
            start: Timestamp::now(),
        })
    }

    /// The wall time ends now. If the phase `has_trail`, all else counts until the replicas have gone quiet, so that
    /// work which trails the visible result is paid for too.
    pub fn stop(self, world: &World, replicas: &[Controller], has_trail: bool) -> Result<Cost> {
        let wall = Timestamp::now().duration_since(self.start).unsigned_abs();
        if has_trail {
            wait_until_quiet(replicas)?;
        }
        let end = Timestamp::now();
        let usage = usage(replicas)?;
        let counters = Counters::read(world)?;
        let count = |cluster: &Cluster, wanted: &dyn Fn(&AuditEvent) -> bool| -> Result<u64> {
            Ok(cluster
                .audit()
                .events(|event| (self.start..end).contains(&event.received) && wanted(event))?
                .len() as u64)
        };
        let is_ours =
            |event: &AuditEvent| replicas.iter().any(|replica| replica.user() == event.user);
        let hub = world.argo.hub();
        Ok(Cost {
            wall,
            usage: Usage {
                cpu: usage.cpu - self.cpu,
                ..usage
            },
            application_writes: count(hub, &|event| {
                is_ours(event) && event.is_write() && event.resource == "applications"
            })?,
            hub_requests: count(hub, &is_ours)?,
            destination_requests: count(&world.workloads, &|event| {
                event.user.starts_with("cluster-")
            })?,
            counters: Counters {
                destination_bytes: counters.destination_bytes - self.counters.destination_bytes,
                repo_server_calls: counters.repo_server_calls - self.counters.repo_server_calls,
                redis_commands: counters.redis_commands - self.counters.redis_commands,
                neighbours_cpu: counters.neighbours_cpu - self.counters.neighbours_cpu,
            },
        })
    }
}

pub fn usage(replicas: &[Controller]) -> Result<Usage> {
    replicas.iter().try_fold(Usage::default(), |sum, replica| {
        let usage = replica.usage().with_context(|| replica.log_tail())?;
        Ok(Usage {
            cpu: sum.cpu + usage.cpu,
            heap_bytes: sum.heap_bytes + usage.heap_bytes,
            peak_rss_bytes: sum.peak_rss_bytes + usage.peak_rss_bytes,
        })
    })
}

/// Gives up after a while, because a large fleet's resync never pauses.
fn wait_until_quiet(replicas: &[Controller]) -> Result<()> {
    const WINDOW: Duration = Duration::from_secs(1);
    const QUIET_FOR_EACH: Duration = Duration::from_millis(30);
    const LIMIT: Duration = Duration::from_secs(10);

    let start = Instant::now();
    loop {
        let before = usage(replicas)?.cpu;
        sleep(WINDOW);
        if usage(replicas)?.cpu - before <= QUIET_FOR_EACH * replicas.len() as u32
            || start.elapsed() > LIMIT
        {
            return Ok(());
        }
    }
}
