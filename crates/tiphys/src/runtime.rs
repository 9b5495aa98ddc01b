//! The threads that do the work, their allocator, and the process's limit on open files.

use std::num::NonZero;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

/// The system's allocator takes longer for each block the larger the heap is. On Arm, jemalloc
/// assumes pages of 64 KiB, which wastes memory. Its options are in `.cargo/config.toml`.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// An unoptimised build copies a future into each frame that awaits it, and a sync's apply needs
/// more than the default 2 MiB that way. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 16 << 20;

/// Each thread comes to hold about 1 MiB, and a pod without a CPU limit sees every core of its node.
const MOST_THREADS: usize = 4;

pub fn start() -> std::io::Result<Runtime> {
    // Where that is not allowed, a small fleet still fits.
    let _ = raise_file_limit();
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let asked = std::env::var("TOKIO_WORKER_THREADS").unwrap_or_default();
    Builder::new_multi_thread()
        .worker_threads(threads(&asked, cores))
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
}

/// containerd 2 gives a soft limit of 1,024, and over HTTP/1.1 every watch takes a socket. Go
/// programs raise theirs to the hard limit in the same way.
fn raise_file_limit() -> nix::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)
}

fn threads(asked: &str, cores: usize) -> usize {
    let asked = asked.parse::<NonZero<u8>>();
    asked.map_or(cores.min(MOST_THREADS), |asked| asked.get().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_raises_the_limit_on_open_files() {
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, (hard - 1).min(1024), hard).unwrap();
        start().unwrap();
        assert_eq!(getrlimit(Resource::RLIMIT_NOFILE), Ok((hard, hard)));
    }

    #[test]
    fn a_large_node_gets_few_threads_unless_more_are_asked_for() {
        assert_eq!([threads("", 2), threads("", 64)], [2, 4]);
        assert_eq!(threads("16", 64), 16);
        assert_eq!(["0", "many", "9999"].map(|it| threads(it, 64)), [4; 3]);
    }
}
