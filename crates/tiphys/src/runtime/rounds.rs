//! Waking for an event costs more than handling it. So a thread waits for events at most once in a
//! round, and takes together those that come meanwhile. One after a quiet spell is not delayed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use parking_lot::Mutex;

const SHORT: Duration = Duration::from_millis(10);
/// For a steady trickle, such as other replicas' writes, of which a short round would catch one.
const LONG: Duration = Duration::from_millis(50);

/// The length of rounds is chosen this often, by what happened since the last choice.
const WINDOW: Duration = Duration::from_millis(500);
/// Longer gaps between rounds than this, on average, are quiet and not a trickle.
const QUIET_GAP: Duration = Duration::from_millis(125);
/// With this much of a core in use, short rounds are well filled and their delays add up.
const BUSY: f64 = 0.1;

struct Window {
    began: Instant,
    cpu: Duration,
    rounds: u32,
    length: Duration,
}

/// Runs on a thread that has nothing left to do.
pub fn finish() {
    thread_local!(static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) });
    let length = count_round();
    if let Some(began) = BEGAN.get() {
        std::thread::sleep(length.saturating_sub(began.elapsed()));
    }
    BEGAN.set(Some(Instant::now()));
}

/// Returns its length.
fn count_round() -> Duration {
    static CURRENT: Mutex<Option<Window>> = Mutex::new(None);
    let mut current = CURRENT.lock();
    let ended = current.take_if(|window| window.began.elapsed() >= WINDOW);
    let window = current.get_or_insert_with(|| {
        let cpu = (ClockId::CLOCK_PROCESS_CPUTIME_ID.now()).map_or(Duration::ZERO, Duration::from);
        let after = |it: Window| choose(it.began.elapsed(), it.rounds, cpu.saturating_sub(it.cpu));
        Window {
            began: Instant::now(),
            cpu,
            rounds: 0,
            length: ended.map_or(SHORT, after),
        }
    });
    window.rounds += 1;
    window.length
}

fn choose(elapsed: Duration, rounds: u32, cpu: Duration) -> Duration {
    let is_trickle = elapsed < QUIET_GAP * rounds && cpu < elapsed.mul_f64(BUSY);
    if is_trickle { LONG } else { SHORT }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_are_long_only_in_a_steady_trickle() {
        let ms = Duration::from_millis;
        assert_eq!(choose(ms(500), 80, ms(15)), LONG);
        assert_eq!(choose(ms(500), 10, ms(10)), LONG, "long rounds are fewer");
        assert_eq!(choose(ms(500), 80, ms(120)), SHORT, "busy");
        assert_eq!(choose(ms(1_000), 4, ms(1)), SHORT, "only timers");
        assert_eq!(choose(ms(30_000), 80, ms(15)), SHORT, "a burst, long ago");
    }
}
