//! Requests to one API server. Writes go through the writers.

mod certificates;
mod config;
mod credentials;
mod dial;
mod plugin;
mod pool;
mod proxy;
mod request;
mod response;
mod secret;
mod throttle;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http_body_util::Full;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tiphys_argocd::names::FIELD_MANAGER;
use tiphys_object::Manifest;
use tiphys_ownership::{NotOwner, Permit};
use tokio_util::sync::CancellationToken;

pub use self::config::{ConfigError, ConnectionConfig, Limits, Overrides};
use self::credentials::{Credentials, Identity};
use self::dial::Dialer;
use self::pool::{Pool, Slot, was_not_taken};
pub use self::request::{PatchType, Preconditions, Propagation, Request, RequestReport, Verb};
pub(crate) use self::response::{Response, check_size};
use self::throttle::Throttle;
use crate::error::Chain;
use crate::list::{List, Listing};
use crate::queue;
use crate::redact::redact;
use crate::{Collection, Error, ObjectPath, Resource, Status};

/// The API server takes the part before the slash as the manager of a write that names none, so it
/// has to be stock's.
const USER_AGENT: &str = concat!(
    "argocd-application-controller/v",
    env!("CARGO_PKG_VERSION"),
    " (tiphys)"
);

/// How often a request that the server turns away (429) is sent again.
pub const THROTTLED_RETRIES: u32 = 10;

/// A list that is unanswered for this long gives its turn away. One aggregated API that hangs in
/// every namespace would otherwise hold them all.
const SILENT_LIST: Duration = Duration::from_secs(3);

/// Told of every request when its answer begins or fails to.
pub type Observer = Arc<dyn Fn(&RequestReport<'_>) + Send + Sync>;

/// Asked, last thing before a request leaves, whether it still may.
pub type Gate<'a> = &'a (dyn Fn() -> Result<(), NotOwner> + Sync);

/// A client of one API server. Clones share sockets, credentials and limits.
///
/// Nothing is opened before the first request, and sockets are then driven by that request's
/// runtime. So a thread with a runtime of its own needs its own [`Connection::new`].
#[derive(Clone)]
pub struct Connection {
    shared: Arc<Shared>,
    timeout: Duration,
    observer: Option<Observer>,
    impersonate: Option<Arc<str>>,
    /// The work whose handoff ends a wait for a turn.
    work: Arc<Mutex<Option<Permit>>>,
}

struct Shared {
    transport: Mutex<Result<Arc<Transport>, ConfigError>>,
    limits: Limits,
    reads: Throttle,
    lists: Throttle,
    writes: Throttle,
}

/// The part of a connection that is replaced when its settings change.
struct Transport {
    /// Without a final slash, and possibly with a path.
    server: String,
    headers: HeaderMap,
    credentials: Credentials,
    pool: Pool,
    /// Tells the watches to move to its successor.
    replaced: CancellationToken,
}

impl Connection {
    pub fn new(config: &ConnectionConfig) -> Result<Self, ConfigError> {
        Ok(Self::over(
            Ok(Arc::new(Transport::new(config)?)),
            config.limits,
        ))
    }

    /// A connection whose requests report what is wrong with its settings, until they are mended.
    pub fn lenient(config: Result<ConnectionConfig, ConfigError>, limits: Limits) -> Self {
        Self::over(Transport::with_limits(config, limits), limits)
    }

    /// Changes the settings of every clone. Watches resume over new sockets.
    pub fn reconfigure(&self, config: Result<ConnectionConfig, ConfigError>) {
        let next = Transport::with_limits(config, self.shared.limits);
        if let Ok(previous) = std::mem::replace(&mut *self.shared.transport.lock(), next) {
            previous.replaced.cancel();
        }
    }

    fn over(transport: Result<Arc<Transport>, ConfigError>, limits: Limits) -> Self {
        let shared = Shared {
            transport: Mutex::new(transport),
            limits,
            reads: Throttle::new(&limits),
            lists: Throttle::new(&limits),
            writes: Throttle::new(&limits),
        };
        Self {
            shared: Arc::new(shared),
            timeout: limits.timeout,
            observer: None,
            impersonate: None,
            work: Arc::default(),
        }
    }

    /// A clone with another [`Limits::timeout`]. A socket on which a request times out is not used
    /// again.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// A clone that reports its requests, in place of any earlier observer.
    pub fn observed(&self, observer: Observer) -> Self {
        Self {
            observer: Some(observer),
            ..self.clone()
        }
    }

    pub fn server(&self) -> String {
        self.shared
            .transport
            .lock()
            .as_ref()
            .map(|transport| transport.server.clone())
            .unwrap_or_default()
    }

    /// A consistent read of one object, as JSON. `None` if there is none.
    pub async fn get(&self, object: &ObjectPath) -> Result<Option<Bytes>, Error> {
        match self.fetch(&Request::get(object)?).await {
            Err(error) if error.is_not_found() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// [`Self::get`], parsed.
    pub async fn get_value(&self, object: &ObjectPath) -> Result<Option<Value>, Error> {
        Ok(self
            .get(object)
            .await?
            .map(|json| serde_json::from_slice(&json))
            .transpose()?)
    }

    /// A consistent and whole list. To follow changes, or for more than fits
    /// in memory, use [`watch`](crate::watch).
    pub async fn list(&self, collection: &Collection) -> Result<List, Error> {
        let mut listing = Listing::default();
        let mut objects = Vec::new();
        while let Some(object) = listing.next(self, collection).await? {
            objects.push(object);
        }
        Ok(List {
            objects,
            resource_version: listing.resource_version(),
        })
    }

    /// What the object would become under a forced server-side apply of `target`. Nothing is stored.
    pub async fn dry_run_apply(&self, object: &ObjectPath, target: &Value) -> Result<Value, Error> {
        let request = Request::patch(object, PatchType::Apply, target)?;
        let request = request
            .query("fieldManager", FIELD_MANAGER)
            .query("force", "true")
            .dry_run();
        let answer = self
            .fetch(&request)
            .await
            .map_err(|error| redact(error, target))?;
        Ok(serde_json::from_slice(&answer)?)
    }

    /// Whether RBAC lets these credentials use a verb, such as `list`, on a collection.
    pub async fn may(&self, verb: &str, collection: &Collection) -> Result<bool, Error> {
        let Collection {
            resource,
            namespace,
            ..
        } = collection;
        let reviews = Resource::cluster_scoped(
            "authorization.k8s.io/v1",
            "SelfSubjectAccessReview",
            "selfsubjectaccessreviews",
        );
        let review = json!({"spec": {"resourceAttributes": {
            "verb": verb, "group": resource.gvk.group, "resource": resource.plural, "namespace": namespace,
        }}});
        let answer: Value = serde_json::from_slice(
            &self
                .fetch(&Request::create(&reviews.everywhere(), &review)?)
                .await?,
        )?;
        Ok(answer.at(&["status", "allowed"]) == Some(&Value::Bool(true)))
    }

    /// The server's `gitVersion`, such as `v1.31.2-eks-1`.
    pub async fn version(&self) -> Result<String, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        let version: Version =
            serde_json::from_slice(&self.fetch(&Request::document("/version")).await?)?;
        Ok(version.git_version)
    }

    pub fn impersonating(&self, user: Option<&str>) -> Self {
        Self {
            impersonate: user.map(Arc::from),
            ..self.clone()
        }
    }

    /// A clone whose requests [`queue`] under this Permit.
    pub fn queueing_under(&self, permit: &Permit) -> Self {
        Self {
            work: Arc::new(Mutex::new(Some(permit.clone()))),
            ..self.clone()
        }
    }

    /// Undoes [`Self::queueing_under`], so that requests wait for their turn however long it takes.
    pub fn stay_in_queue(&self) {
        *self.work.lock() = None;
    }

    pub fn is_impersonating(&self) -> bool {
        self.impersonate.is_some()
    }

    pub fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    /// The whole answer to a request that changes nothing.
    pub async fn fetch(&self, request: &Request<'_>) -> Result<Bytes, Error> {
        self.read(request).await?.bytes().await
    }

    /// Sends a request that changes nothing, and again for as long as that is likely to help.
    pub(crate) async fn read(&self, request: &Request<'_>) -> Result<Response, Error> {
        self.read_noting(request, &|_| ()).await
    }

    /// `is_sent` is told `true` as each attempt leaves, and `false` as it fails.
    pub(crate) async fn read_noting(
        &self,
        request: &Request<'_>,
        is_sent: &(dyn Fn(bool) + Sync),
    ) -> Result<Response, Error> {
        let gate = || {
            is_sent(true);
            Ok(())
        };
        let throttle = match request.verb {
            Verb::Watch => None,
            Verb::List => Some(&self.shared.lists),
            _ => Some(&self.shared.reads),
        };
        let (mut throttled, mut repeated) = (0, false);
        loop {
            // Boxed, or every idle watch would hold the room that sending takes.
            let failure = match Box::pin(self.send(request, throttle, &gate)).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            is_sent(false);
            match failure.error.retry_after() {
                Some(wait) if throttled < THROTTLED_RETRIES => {
                    throttled += 1;
                    tokio::time::sleep(wait).await;
                }
                None if failure.passing && !repeated => repeated = true,
                _ => return Err(failure.error),
            }
        }
    }

    /// Sends a write, once.
    pub async fn write(&self, request: &Request<'_>, gate: Gate<'_>) -> Result<Bytes, Error> {
        let response = Box::pin(self.send(request, Some(&self.shared.writes), gate)).await;
        response.map_err(|failure| failure.error)?.bytes().await
    }

    async fn send(
        &self,
        request: &Request<'_>,
        throttle: Option<&Throttle>,
        gate: Gate<'_>,
    ) -> Result<Response, Failure> {
        let work = self.work.lock().clone();
        let mut turn = match (throttle, work) {
            (Some(throttle), Some(permit)) => {
                (queue(&permit, throttle.turn()).await).map_err(Error::from)?
            }
            (Some(throttle), None) => throttle.turn().await,
            (None, _) => None,
        };
        let transport = self.shared.transport.lock().clone().map_err(Error::from)?;
        let identity = transport.credentials.current().await?;

        let started = Instant::now();
        let mut exchange = std::pin::pin!(self.exchange(&transport, request, &identity, gate));
        let exchange = tokio::select! {
            exchange = &mut exchange => exchange,
            () = tokio::time::sleep(SILENT_LIST), if request.verb == Verb::List => {
                turn = None;
                exchange.await
            }
        };
        if let Some(observer) = &self.observer
            && !matches!(
                &exchange,
                Err(Failure {
                    error: Error::NotOwner(_),
                    ..
                })
            )
        {
            observer(&RequestReport {
                server: &transport.server,
                verb: request.verb,
                resource: request.about.map_or("", |about| &about.resource.plural),
                namespace: request.about.map_or("", |about| &about.namespace),
                dry_run: request.dry_run,
                code: exchange
                    .as_ref()
                    .ok()
                    .map(|(response, _)| response.status().as_u16()),
                elapsed: started.elapsed(),
            });
        }
        let (response, slot) = exchange?;

        let (head, body) = response.into_parts();
        let gzipped = head
            .headers
            .get(header::CONTENT_ENCODING)
            .is_some_and(|encoding| encoding == "gzip");
        let response = Response {
            body,
            gunzip: gzipped.then(|| flate2::write::GzDecoder::new(Vec::new())),
            packed: Bytes::new(),
            patience: self.timeout,
            request: transport.describe(request),
            transport: transport.clone(),
            slot: Some(slot),
            _turn: turn,
        };
        if head.status.is_success() || (request.is_check && head.status == 500) {
            return Ok(response);
        }
        let mut status = Status::from_response(
            head.status.as_u16(),
            &response.bytes().await.unwrap_or_default(),
        );
        if let Some(seconds) = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok())
        {
            status.details.retry_after_seconds = seconds;
        }
        let passing = status.code == 401 && transport.credentials.refused(&identity).await;
        Err(Failure {
            error: status.into(),
            passing,
        })
    }

    /// Gets as far as the head of the answer.
    async fn exchange(
        &self,
        transport: &Transport,
        request: &Request<'_>,
        identity: &Identity,
        gate: Gate<'_>,
    ) -> Result<(http::Response<Incoming>, Slot), Failure> {
        let unreachable = |cause| Error::Unreachable {
            request: transport.describe(request),
            cause,
        };
        let deadline = tokio::time::Instant::now() + self.timeout;
        let late = || {
            unreachable(format!(
                "context deadline exceeded: no answer within {:?}",
                self.timeout
            ))
        };
        // Servers close sockets to spread their load, which must not fail a write.
        let mut spare_sockets = 3;
        loop {
            let message = self.message(transport, request, identity)?;
            let slot = tokio::time::timeout_at(deadline, transport.pool.slot(identity)).await;
            let mut slot = slot.map_err(|_| late())?.map_err(unreachable)?;
            gate().map_err(Error::from)?;
            let outcome = match tokio::time::timeout_at(deadline, slot.send(message)).await {
                Ok(Ok(response)) => return Ok((response, slot)),
                Ok(Err(failure)) => Some(failure),
                Err(_) => None,
            };
            transport.pool.retire(&slot);
            match outcome {
                None => return Err(late().into()),
                Some(failure) if was_not_taken(&failure) && spare_sockets > 0 => spare_sockets -= 1,
                Some(failure) => {
                    return Err(Failure {
                        error: unreachable(Chain(failure.error()).to_string()),
                        passing: true,
                    });
                }
            }
        }
    }

    fn message(
        &self,
        transport: &Transport,
        request: &Request<'_>,
        identity: &Identity,
    ) -> Result<http::Request<Full<Bytes>>, Error> {
        let (content_type, body) = request.body.clone().unzip();
        let mut message = http::Request::builder()
            .method(request.verb.method())
            .uri(format!("{}{}", transport.server, request.path))
            .body(Full::new(body.unwrap_or_default()))
            .map_err(|error| Error::Invalid(format!("{}: {error}", transport.describe(request))))?;
        let headers = message.headers_mut();
        headers.clone_from(&transport.headers);
        headers.insert(header::ACCEPT, HeaderValue::from_static(request.accept));
        if request.verb == Verb::Watch {
            // A decoder for each of thousands of watches would cost more than the bytes it saves.
            headers.remove(header::ACCEPT_ENCODING);
        }
        if let Some(content_type) = content_type {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        }
        if let Some(authorization) = &identity.authorization {
            headers.insert(header::AUTHORIZATION, authorization.clone());
        }
        if let Some(user) = &self.impersonate {
            let refused = |_| Error::Invalid(format!("cannot impersonate {user:?}"));
            headers.insert("impersonate-user", user.parse().map_err(refused)?);
        }
        Ok(message)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({})", self.server())
    }
}

struct Failure {
    error: Error,
    /// The socket broke or the credentials were renewed, so a read is worth one more try at once.
    passing: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            passing: false,
        }
    }
}

impl Transport {
    fn with_limits(
        config: Result<ConnectionConfig, ConfigError>,
        limits: Limits,
    ) -> Result<Arc<Self>, ConfigError> {
        Self::new(&ConnectionConfig { limits, ..config? }).map(Arc::new)
    }

    fn new(config: &ConnectionConfig) -> Result<Self, ConfigError> {
        let (url, user) = (&config.kube.cluster_url, &config.kube.auth_info);
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (url.scheme_str(), url.authority())
        else {
            return Err(ConfigError(
                "the server must be a URL that starts with https:// or http://".into(),
            ));
        };
        // The URL appears in errors and metrics, so a password in it must not.
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();

        let mut headers = HeaderMap::new();
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        if !config.kube.disable_compression {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let impersonation = (user
            .impersonate
            .iter()
            .map(|name| ("impersonate-user", name)))
        .chain(
            user.impersonate_uid
                .iter()
                .map(|uid| ("impersonate-uid", uid)),
        )
        .chain(
            user.impersonate_groups
                .iter()
                .flatten()
                .map(|group| ("impersonate-group", group)),
        );
        for (name, value) in impersonation {
            headers.append(
                name,
                value
                    .parse()
                    .map_err(|_| ConfigError(format!("cannot impersonate {value:?}")))?,
            );
        }
        Ok(Self {
            server: format!("{scheme}://{host}{}", url.path().trim_end_matches('/')),
            headers,
            credentials: Credentials::new(user)?,
            pool: Pool::new(Dialer::new(config)?),
            replaced: CancellationToken::new(),
        })
    }

    /// Leaves out the query, so that the same failure reads the same each time.
    fn describe(&self, request: &Request<'_>) -> String {
        let method = match request.verb {
            Verb::Get | Verb::List | Verb::Watch => "Get",
            Verb::Create => "Post",
            Verb::Update => "Put",
            verb => verb.as_str(),
        };
        format!(
            "{method} \"{}{}\"",
            self.server,
            request.path.split('?').next().unwrap_or_default()
        )
    }
}
