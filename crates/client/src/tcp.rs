//! Connects to whichever address of a name answers first.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::TcpStream;

/// How long an address is tried alone, as in Go's fallback from IPv6 to IPv4.
const HEAD_START: Duration = Duration::from_millis(300);

/// Tries them in order, and does not wait for one that is silent. The caller sets the deadline.
pub async fn connect_to_any(
    addresses: impl IntoIterator<Item = SocketAddr>,
) -> io::Result<TcpStream> {
    let socket = race(Vec::from_iter(
        addresses.into_iter().map(TcpStream::connect),
    ))
    .await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// If all fail, the error is the first to come.
async fn race<T>(attempts: Vec<impl Future<Output = io::Result<T>>>) -> io::Result<T> {
    let (mut waiting, mut running) = (attempts.into_iter(), FuturesUnordered::new());
    let mut failure = None;
    loop {
        running.extend(waiting.next());
        tokio::select! {
            outcome = running.next() => match outcome {
                Some(Ok(socket)) => return Ok(socket),
                Some(Err(error)) => failure = failure.or(Some(error)),
                None => return Err(failure.unwrap_or_else(|| io::Error::other("the name has no address"))),
            },
            () = tokio::time::sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// Each address answers after so many milliseconds, and accepts or refuses.
    async fn check(addresses: &[(u64, bool)], expected: (Result<usize, &str>, u128)) {
        let attempt = async |(index, &(delay, accepts)): (usize, &(u64, bool))| {
            tokio::time::sleep(Duration::from_millis(delay)).await;
            accepts
                .then_some(index)
                .ok_or_else(|| io::Error::other(format!("refused by {index}")))
        };
        let began = Instant::now();
        let outcome = race(addresses.iter().enumerate().map(&attempt).collect()).await;
        let outcome = outcome.map_err(|error| error.to_string());
        assert_eq!(
            (outcome, began.elapsed().as_millis()),
            (expected.0.map_err(String::from), expected.1)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_address_delays_the_next_but_does_not_stop_it() {
        const DEAD: (u64, bool) = (1_000_000, false);
        check(&[(10, true), (1, true)], (Ok(0), 10)).await;
        check(&[DEAD, DEAD, (10, true)], (Ok(2), 610)).await;
        check(&[(5, false), (10, true)], (Ok(1), 15)).await;
        check(&[(900, true), DEAD], (Ok(0), 900)).await;
        check(&[(5, false), (5, false)], (Err("refused by 0"), 10)).await;
        check(&[], (Err("the name has no address"), 0)).await;
    }
}
