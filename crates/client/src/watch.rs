//! Follows a collection for ever: one list, then a watch that resumes from its last bookmark.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use futures::future::{BoxFuture, OptionFuture};
use futures::stream::BoxStream;
use serde::Deserialize;
use serde_json::value::RawValue;
use tiphys_object::Str;

use crate::backoff::Backoff;
use crate::connection::{Request, Response, check_size};
use crate::list::{Listing, newest_version};
use crate::{Collection, Connection, Error, Status};

/// The server ends each watch after a time in this range, so that they do not all end together.
pub const WATCH_SECONDS: std::ops::Range<u64> = 300..600;
/// A watch that ends sooner is not reopened at once.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// Some gateways hold back the headers of an answer until its body begins, which for a watch may be
/// never. So a watch that was sent, and not refused for this long, counts as open.
const HEADERS_HELD: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

/// A step in following a collection. Objects are JSON, with `apiVersion` and `kind`.
///
/// They are slices of a read buffer: parse or copy what is to be kept.
#[derive(Clone, Debug)]
pub enum WatchEvent {
    /// A list begins. Forget any list that had begun and not ended: a partial one never counts.
    ListStarted,
    Listed(Bytes),
    /// The list is whole, and at least as new as `sent_at`. Whatever was known before and was not
    /// in it has been deleted.
    ListEnded {
        sent_at: Instant,
        resource_version: String,
    },
    /// Changes are flowing, for the first time or again. None was missed.
    Watching,
    Upsert(Bytes),
    /// The object's last state.
    Delete(Bytes),
    /// What is known may be out of date until the next `Watching`. The stream tries again by
    /// itself, with back-off.
    Failed(Error),
}

/// What [`watch_reading`] gives.
pub enum Heard<T> {
    /// In place of a [`WatchEvent::Upsert`].
    Read(T),
    Event(WatchEvent),
}

/// Lists and then watches. The stream never ends, does nothing unless polled, and loses nothing
/// when a `next()` is cancelled.
pub fn watch(connection: &Connection, collection: Collection) -> BoxStream<'static, WatchEvent> {
    let event = |heard| match heard {
        Heard::Read(json) => WatchEvent::Upsert(json),
        Heard::Event(event) => event,
    };
    let check = |json: &Bytes| Some((json.clone(), version_of(json).ok()?));
    watch_reading(connection, collection, check)
        .map(event)
        .boxed()
}

/// Like [`watch`], but most modified objects go straight to `read`, so that they are scanned once.
///
/// `read` returns what it made of one and its `resourceVersion`. It must return `None` for anything
/// but exactly one JSON value. What it turns down is checked, and arrives as an ordinary event.
pub fn watch_reading<T: Send + 'static>(
    connection: &Connection,
    collection: Collection,
    read: impl Fn(&Bytes) -> Option<(T, Str)> + Send + Sync + 'static,
) -> BoxStream<'static, Heard<T>> {
    let watcher = Watcher::new(connection.clone(), collection, LONGEST_BACKOFF);
    futures::stream::unfold((watcher, read), |(mut watcher, read)| async {
        Some((watcher.next(&read).await, (watcher, read)))
    })
    .boxed()
}

/// What [`watch`] is made of, for a caller that decides itself when to try again.
pub struct Watcher {
    connection: Connection,
    collection: Collection,
    phase: Phase,
    /// The last version seen, from which a watch resumes.
    version: String,
    backoff: Backoff,
    pause: Option<Duration>,
}

enum Phase {
    Unlisted,
    Listing {
        listing: Box<Listing>,
        sent_at: Instant,
    },
    Listed,
    /// A watch broke, and the server may have come back with another history.
    Interrupted {
        /// It had been working, and ended as it would at a gateway's idle time-out.
        was_cut: bool,
    },
    Opening(Box<Opening>),
    Watching(Box<Lines>),
}

enum Step {
    Silent,
    Event(WatchEvent),
    Line(Bytes),
}

impl Watcher {
    pub fn new(connection: Connection, collection: Collection, longest_backoff: Duration) -> Self {
        Self {
            connection,
            collection,
            phase: Phase::Unlisted,
            version: String::new(),
            backoff: Backoff::up_to(longest_backoff),
            pause: None,
        }
    }

    /// `read` is that of [`watch_reading`].
    pub async fn next<T>(&mut self, read: impl Fn(&Bytes) -> Option<(T, Str)>) -> Heard<T> {
        loop {
            if let Some(pause) = self.pause.take() {
                tokio::time::sleep(pause).await;
            }
            let error = match self.step().await {
                Ok(Step::Event(event)) => return Heard::Event(event),
                Ok(Step::Line(line)) => match read_line(&line, &mut self.version, &read) {
                    Ok(Some(heard)) => return heard,
                    Ok(None) => continue,
                    Err(error) => error,
                },
                Ok(Step::Silent) => continue,
                Err(error) => error,
            };
            let had_lasted = match &self.phase {
                Phase::Opening(opening) => {
                    opening.is_open && opening.began.elapsed() >= SHORTEST_WATCH
                }
                Phase::Watching(lines) => lines.opened.elapsed() >= SHORTEST_WATCH,
                _ => false,
            };
            let was_cut = had_lasted && is_cut(&error);
            if was_cut {
                self.backoff.reset();
            }
            self.pause = Some(self.backoff.next_wait());
            let (listing, expired) = (
                matches!(self.phase, Phase::Listing { .. }),
                is_expired(&error),
            );
            self.phase = if listing || expired {
                Phase::Unlisted
            } else {
                Phase::Interrupted { was_cut }
            };
            // A version that is too old to resume from is routine.
            if listing || !expired {
                return Heard::Event(WatchEvent::Failed(error));
            }
        }
    }

    /// The back-off after a failure, for a caller that would rather do the waiting itself.
    pub fn take_pause(&mut self) -> Duration {
        self.pause.take().unwrap_or_default()
    }

    /// After a failure: if a working watch was only cut, it is reopened at once. The caller then has
    /// to check for itself that the server still has the same history.
    pub fn resume_if_cut(&mut self) -> bool {
        let was_cut = matches!(self.phase, Phase::Interrupted { was_cut: true });
        if was_cut {
            (self.phase, self.pause) = (Phase::Listed, None);
        }
        was_cut
    }

    /// The last `resourceVersion` seen, in an object, a list or a bookmark.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Goes on with a list.
    pub fn forget(&mut self) {
        self.phase = Phase::Unlisted;
    }

    async fn step(&mut self) -> Result<Step, Error> {
        match &mut self.phase {
            Phase::Unlisted => {
                self.phase = Phase::Listing {
                    listing: Box::default(),
                    sent_at: Instant::now(),
                };
                Ok(Step::Event(WatchEvent::ListStarted))
            }
            Phase::Listing { listing, sent_at } => {
                if let Some(object) = listing.next(&self.connection, &self.collection).await? {
                    return Ok(Step::Event(WatchEvent::Listed(object)));
                }
                self.version = std::mem::take(&mut **listing).resource_version();
                let ended = WatchEvent::ListEnded {
                    sent_at: *sent_at,
                    resource_version: self.version.clone(),
                };
                self.phase = Phase::Listed;
                Ok(Step::Event(ended))
            }
            // After a restore of etcd, a watch from a version not reached yet just stays silent.
            Phase::Interrupted { .. } => {
                let newest = newest_version(&self.connection, &self.collection).await?;
                let went_back = matches!((newest.parse::<u64>(), self.version.parse()), (Ok(newest), Ok(ours)) if newest < ours);
                self.phase = if went_back {
                    Phase::Unlisted
                } else {
                    Phase::Listed
                };
                Ok(Step::Silent)
            }
            Phase::Listed => {
                let opening = Opening::new(&self.connection, &self.collection, &self.version);
                self.phase = Phase::Opening(Box::new(opening));
                Ok(Step::Silent)
            }
            Phase::Opening(opening) => {
                let Some(response) = opening.next().await? else {
                    return Ok(Step::Event(WatchEvent::Watching));
                };
                let (step, opened) = match opening.is_open {
                    true => (Step::Silent, opening.began),
                    false => (Step::Event(WatchEvent::Watching), Instant::now()),
                };
                self.phase = Phase::Watching(Box::new(Lines::new(response, opened)));
                Ok(step)
            }
            Phase::Watching(lines) => {
                let line = lines.next().await;
                let lasted = lines.opened.elapsed() >= SHORTEST_WATCH;
                if lasted {
                    self.backoff.reset();
                }
                let Some(line) = line? else {
                    self.pause = (!lasted).then(|| self.backoff.next_wait());
                    self.phase = Phase::Listed;
                    return Ok(Step::Silent);
                };
                Ok(Step::Line(line))
            }
        }
    }
}

/// A gateway ends an idle watch by closing it or, if it still holds the headers, with one of these.
fn is_cut(error: &Error) -> bool {
    matches!(error, Error::Unreachable { .. })
        || matches!(error.code(), Some(408 | 502 | 504 | 524))
}

/// The version is too old, or after a restore of etcd too new, so only a list can go on.
fn is_expired(error: &Error) -> bool {
    error.status().is_some_and(|status| {
        status.code == 410
            || status
                .details
                .causes
                .iter()
                .any(|cause| cause.reason == "ResourceVersionTooLarge")
    })
}

fn read_line<T>(
    line: &Bytes,
    version: &mut String,
    read: impl Fn(&Bytes) -> Option<(T, Str)>,
) -> Result<Option<Heard<T>>, Error> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let mut reach = |reached: Str| {
        if !reached.is_empty() {
            reached.as_str().clone_into(version);
        }
    };

    let text = line.trim_ascii();
    if text.is_empty() {
        return Ok(None);
    }
    // Nearly every line is spelt this way, which spares a pass to find where the object ends.
    let usual = (text.strip_prefix(br#"{"type":"MODIFIED","object":"#))
        .and_then(|rest| rest.strip_suffix(b"}"))
        .and_then(|json| read(&line.slice_ref(json)));
    if let Some((object, version)) = usual {
        reach(version);
        return Ok(Some(Heard::Read(object)));
    }
    let event: Event<'_> = serde_json::from_slice(text)?;
    let object = line.slice_ref(event.object.get().as_bytes());
    if event.r#type == "ERROR" {
        return Err(serde_json::from_slice::<Status>(&object)?.into());
    }
    reach(version_of(&object)?);
    Ok(match event.r#type {
        "ADDED" | "MODIFIED" => Some(Heard::Event(WatchEvent::Upsert(object))),
        "DELETED" => Some(Heard::Event(WatchEvent::Delete(object))),
        _ => None,
    })
}

fn version_of(json: &[u8]) -> serde_json::Result<Str> {
    #[derive(Deserialize)]
    struct Versioned {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        #[serde(default)]
        resource_version: Str,
    }
    serde_json::from_slice(json).map(|Versioned { metadata }| metadata.resource_version)
}

/// A request for a watch, until the headers of its answer come.
struct Opening {
    response: BoxFuture<'static, Result<Response, Error>>,
    /// Whether the request is with the server, and not waiting for a socket or to be sent again.
    is_sent: tokio::sync::watch::Receiver<bool>,
    counts_as_open_at: Option<tokio::time::Instant>,
    is_open: bool,
    began: Instant,
}

impl Opening {
    fn new(connection: &Connection, collection: &Collection, version: &str) -> Self {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let connection =
            connection.with_timeout(connection.timeout() + Duration::from_secs(seconds));
        let (collection, version) = (collection.clone(), version.to_owned());
        let (sent, is_sent) = tokio::sync::watch::channel(false);
        let response = async move {
            let request = Request::watch(&collection)?
                .query("resourceVersion", &version)
                .query("allowWatchBookmarks", "true")
                .query("timeoutSeconds", &seconds.to_string());
            let note = |is_sent| _ = sent.send(is_sent);
            connection.read_noting(&request, &note).await
        };
        Self {
            response: Box::pin(response),
            is_sent,
            counts_as_open_at: None,
            is_open: false,
            began: Instant::now(),
        }
    }

    /// The answer, or `None` when the watch starts to count as open without one.
    async fn next(&mut self) -> Result<Option<Response>, Error> {
        loop {
            let deadline = self.counts_as_open_at;
            tokio::select! {
                biased;
                response = &mut self.response => return response.map(Some),
                Ok(()) = self.is_sent.changed() => {
                    self.is_open = false;
                    self.counts_as_open_at = (*self.is_sent.borrow())
                        .then(|| tokio::time::Instant::now() + HEADERS_HELD);
                }
                Some(()) = OptionFuture::from(deadline.map(tokio::time::sleep_until)) => {
                    (self.is_open, self.counts_as_open_at) = (true, None);
                    return Ok(None);
                }
            }
        }
    }
}

/// The body of a watch, which has an event on each line. It holds no buffer between events.
struct Lines {
    response: Response,
    outdated: BoxFuture<'static, ()>,
    opened: Instant,
    /// The start of a line that came in earlier pieces.
    begun: BytesMut,
    unread: Bytes,
}

impl Lines {
    fn new(response: Response, opened: Instant) -> Self {
        Self {
            outdated: Box::pin(response.outdated()),
            response,
            opened,
            begun: BytesMut::new(),
            unread: Bytes::new(),
        }
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let tail = self.unread.split_to(end + 1);
                if self.begun.is_empty() {
                    return Ok(Some(tail));
                }
                self.begun.extend_from_slice(&tail);
                return Ok(Some(std::mem::take(&mut self.begun).freeze()));
            }
            self.begun
                .extend_from_slice(&std::mem::take(&mut self.unread));
            check_size(self.begun.len())?;
            let chunk = tokio::select! {
                biased;
                () = &mut self.outdated => None,
                chunk = self.response.chunk() => chunk?,
            };
            match chunk {
                Some(chunk) => self.unread = chunk,
                None => return Ok(None),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_event(line: &Bytes, version: &mut String) -> Result<Option<Heard<Bytes>>, Error> {
        read_line(line, version, |json| {
            Some((json.clone(), version_of(json).ok()?))
        })
    }

    #[test]
    fn what_the_reader_turns_down_arrives_as_an_event_or_an_error() {
        let (mut version, refuse) = (String::new(), |_: &Bytes| None::<((), Str)>);
        let line = r#"{"type":"MODIFIED","object":{"metadata":{"resourceVersion":"7"}}}"#;
        let heard = read_line(&line.into(), &mut version, refuse).unwrap();
        assert!(matches!(heard, Some(Heard::Event(WatchEvent::Upsert(_)))));
        assert_eq!(version, "7");
        let garbled = line.replace("metadata\":", "metadata\"");
        assert!(read_line(&garbled.into(), &mut version, refuse).is_err());
    }

    #[test]
    fn a_bookmark_moves_the_version_and_is_no_event() {
        let mut version = "1".to_owned();
        let line =
            Bytes::from(r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"7"}}}"#);
        assert!(read_event(&line, &mut version).unwrap().is_none());
        assert_eq!(version, "7");
    }

    #[test]
    fn every_spelling_of_a_change_gives_the_same_object() {
        let object = r#"{"metadata":{"resourceVersion":"7"}}"#;
        for spelling in [
            r#"{"type":"MODIFIED","object":@}"#,
            r#"{"type":"MODIFIED","object":@,"more":{}}"#,
            r#"{"object":@,"type":"MODIFIED"}"#,
            r#" { "type": "MODIFIED", "object": @ }"#,
        ] {
            let line = Bytes::from(spelling.replace('@', object) + "\r\n");
            let mut version = String::new();
            let heard = read_event(&line, &mut version).unwrap();
            assert!(matches!(
                heard,
                Some(Heard::Read(json) | Heard::Event(WatchEvent::Upsert(json))) if json == object
            ));
            assert_eq!(version, "7");
        }
        let cut = Bytes::from(format!(r#"{{"type":"MODIFIED","object":{object}"#));
        assert!(read_event(&cut, &mut String::new()).is_err());
    }

    #[test]
    fn only_a_lost_version_leads_to_a_new_list() {
        let check = |status: &str, expected| {
            let line = Bytes::from(format!(r#"{{"type":"ERROR","object":{status}}}"#));
            assert_eq!(
                is_expired(&read_event(&line, &mut String::new()).err().unwrap()),
                expected
            );
        };
        check(r#"{"code":410,"reason":"Expired"}"#, true);
        check(
            r#"{"code":504,"details":{"causes":[{"reason":"ResourceVersionTooLarge"}]}}"#,
            true,
        );
        check(r#"{"code":500}"#, false);
    }
}
