//! A small blocking client for the Kubernetes API, in terms of plain JSON.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::http::{Client, Response};
use crate::runtime;
use crate::wait::{wait_for, wait_until, wait_within};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

/// The documents of a YAML text, less the empty ones.
pub fn parse_yaml(text: &str) -> Result<Vec<Value>> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).context("cannot parse YAML")?;
    Ok(documents
        .into_iter()
        .filter(|document| !document.is_null())
        .collect())
}

/// One user's connection to one API server.
#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    token: String,
    /// By `apiVersion` and kind.
    resources: Arc<Mutex<HashMap<(String, String), Resource>>>,
}

#[derive(Clone)]
struct Resource {
    plural: String,
    namespaced: bool,
}

impl Api {
    pub(crate) fn new(client: Client, url: String, token: String) -> Self {
        Self {
            client,
            url,
            token,
            resources: Arc::default(),
        }
    }

    /// The same server as another user.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: token.to_owned(),
            ..self.clone()
        }
    }

    /// The objects of one kind. An empty `namespace` means all of them, or a cluster-scoped kind.
    pub fn objects(&self, api_version: &str, kind: &str, namespace: &str) -> Objects {
        Objects {
            api: self.clone(),
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
        }
    }

    pub fn create(&self, object: &Value) -> Result<Value> {
        let path = self.objects_like(object)?.path()?;
        self.send("POST", &path, JSON, object)
    }

    /// Creates or updates by a forced server-side apply.
    pub fn apply(&self, object: &Value) -> Result<Value> {
        let path = self.path_of(object)? + "?fieldManager=sandbox&force=true";
        self.send("PATCH", &path, "application/apply-patch+yaml", object)
    }

    pub fn apply_yaml(&self, text: &str) -> Result<Vec<Value>> {
        parse_yaml(text)?
            .iter()
            .map(|object| self.apply(object))
            .collect()
    }

    pub fn replace(&self, object: &Value) -> Result<Value> {
        self.send("PUT", &self.path_of(object)?, JSON, object)
    }

    /// Does nothing if it exists.
    pub fn create_namespace(&self, name: &str) -> Result<()> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))?;
        Ok(())
    }

    pub fn get(&self, path: &str) -> Result<Response> {
        self.request("GET", path, JSON, Vec::new())
    }

    /// Any request. An HTTP error status is not an `Err`.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Response> {
        self.client
            .send(self.build(method, path, content_type, body)?)
    }

    /// Any request with JSON both ways. An HTTP error status is an `Err`.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value> {
        let response = self.request(method, path, content_type, serde_json::to_vec(body)?)?;
        response.json().with_context(|| format!("{method} {path}"))
    }

    fn build(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Request<Vec<u8>>> {
        Ok(Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", content_type)
            .header("user-agent", "sandbox")
            .body(body)?)
    }

    fn objects_like(&self, object: &Value) -> Result<Objects> {
        let text = |key: &str| {
            object[key]
                .as_str()
                .with_context(|| format!("no {key} in {object}"))
        };
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or("default");
        Ok(self.objects(text("apiVersion")?, text("kind")?, namespace))
    }

    fn path_of(&self, object: &Value) -> Result<String> {
        let name = object["metadata"]["name"]
            .as_str()
            .with_context(|| format!("no name in {object}"))?;
        self.objects_like(object)?.path_of(name)
    }

    /// Waits a little for a kind that is missing, because its CRD may be new.
    fn resource(&self, api_version: &str, kind: &str) -> Result<Resource> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(resource) = self.resources.lock().get(&key) {
            return Ok(resource.clone());
        }
        let what = format!("the server to know the kind {kind} in {api_version}");
        let resource = wait_within(Duration::from_secs(30), &what, || {
            let list = self.get(&group_path(api_version))?.json()?;
            Ok(list["resources"]
                .as_array()
                .into_iter()
                .flatten()
                .find_map(|entry| {
                    let plural = entry["name"]
                        .as_str()
                        .filter(|name| !name.contains('/'))?
                        .to_owned();
                    (entry["kind"] == kind).then(|| Resource {
                        plural,
                        namespaced: entry["namespaced"] == true,
                    })
                }))
        })?;
        self.resources.lock().insert(key, resource.clone());
        Ok(resource)
    }
}

fn group_path(api_version: &str) -> String {
    let root = if api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    format!("/{root}/{api_version}")
}

/// The objects of one kind in one namespace, or in all.
#[derive(Clone)]
pub struct Objects {
    api: Api,
    api_version: String,
    kind: String,
    namespace: String,
}

impl Objects {
    /// The URL path of the collection.
    pub fn path(&self) -> Result<String> {
        let Resource { plural, namespaced } = self.api.resource(&self.api_version, &self.kind)?;
        let group = group_path(&self.api_version);
        Ok(if namespaced && !self.namespace.is_empty() {
            format!("{group}/namespaces/{}/{plural}", self.namespace)
        } else {
            format!("{group}/{plural}")
        })
    }

    fn path_of(&self, name: &str) -> Result<String> {
        Ok(format!("{}/{name}", self.path()?))
    }

    pub fn get(&self, name: &str) -> Result<Value> {
        self.find(name)?
            .with_context(|| format!("there is no {} {}/{name}", self.kind, self.namespace))
    }

    pub fn find(&self, name: &str) -> Result<Option<Value>> {
        let response = self.api.get(&self.path_of(name)?)?;
        (response.status != 404)
            .then(|| response.json())
            .transpose()
    }

    pub fn list(&self) -> Result<Vec<Value>> {
        self.list_where("")
    }

    /// `query` is a URL query, such as `labelSelector=app%3Dweb`.
    pub fn list_where(&self, query: &str) -> Result<Vec<Value>> {
        Ok(self.page(query)?.0)
    }

    /// The items of a list, and its metadata.
    pub fn page(&self, query: &str) -> Result<(Vec<Value>, Value)> {
        let mut list = self.api.get(&format!("{}?{query}", self.path()?))?.json()?;
        let mut items: Vec<Value> = serde_json::from_value(list["items"].take())?;
        for item in &mut items {
            item["apiVersion"] = self.api_version.as_str().into();
            item["kind"] = self.kind.as_str().into();
        }
        Ok((items, list["metadata"].take()))
    }

    /// A JSON merge patch.
    pub fn patch(&self, name: &str, patch: &Value) -> Result<Value> {
        self.api
            .send("PATCH", &self.path_of(name)?, MERGE_PATCH, patch)
    }

    /// Merges `status` into the status subresource.
    pub fn patch_status(&self, name: &str, status: &Value) -> Result<Value> {
        self.patch(&format!("{name}/status"), &json!({"status": status}))
    }

    /// Asks for deletion. It is no error if the object is gone already.
    pub fn delete(&self, name: &str) -> Result<()> {
        let options = br#"{"propagationPolicy":"Background"}"#.to_vec();
        let response = self
            .api
            .request("DELETE", &self.path_of(name)?, JSON, options)?;
        ensure!(
            response.is_success() || response.status == 404,
            "cannot delete {name}: {}",
            response.body
        );
        Ok(())
    }

    /// Waits until the object exists and meets `condition`. A time-out shows its last status.
    pub fn wait(
        &self,
        name: &str,
        what: &str,
        mut condition: impl FnMut(&Value) -> bool,
    ) -> Result<Value> {
        wait_for(&format!("{} {name} to be {what}", self.kind), || {
            let object = self.get(name)?;
            ensure!(condition(&object), "its status is {}", object["status"]);
            Ok(Some(object))
        })
    }

    pub fn wait_gone(&self, name: &str) -> Result<()> {
        wait_until(&format!("{} {name} to be gone", self.kind), || {
            Ok(self.find(name)?.is_none())
        })
    }

    /// Reports every existing object as `ADDED`, and then each change.
    pub fn watch(&self) -> Result<Watch> {
        // Without a version the server waits for a progress report that an old etcd never sends.
        self.watch_from("0")
    }

    /// Reports each change after this `resourceVersion`.
    pub fn watch_from(&self, version: &str) -> Result<Watch> {
        let query = format!("watch=true&resourceVersion={version}&timeoutSeconds=86400");
        let path = format!("{}?{query}", self.path()?);
        let request = self.api.build("GET", &path, JSON, Vec::new())?;
        let client = self.api.client.clone();
        let response = runtime::block_on(async move { client.open(request).await })?;
        ensure!(
            response.status().is_success(),
            "GET {path}: HTTP {}",
            response.status()
        );
        let (sender, lines) = mpsc::channel();
        let reader = runtime::spawn(forward_lines(response.into_body(), sender));
        Ok(Watch {
            lines,
            _reader: AbortOnDropHandle::new(reader),
        })
    }
}

async fn forward_lines(mut body: Incoming, lines: mpsc::Sender<Vec<u8>>) {
    let mut buffer = Vec::new();
    while let Some(Ok(frame)) = body.frame().await {
        buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        while let Some(end) = memchr::memchr(b'\n', &buffer) {
            let rest = buffer.split_off(end + 1);
            if lines.send(std::mem::replace(&mut buffer, rest)).is_err() {
                return;
            }
        }
    }
}

/// A stream of changes.
pub struct Watch {
    lines: mpsc::Receiver<Vec<u8>>,
    _reader: AbortOnDropHandle<()>,
}

impl Watch {
    /// The next event's type and object, or `None` if none came in time. Fails when the server has
    /// ended the watch.
    pub fn next(&self, timeout: Duration) -> Result<Option<(String, Value)>> {
        let mut event: Value = match self.lines.recv_timeout(timeout) {
            Ok(line) => serde_json::from_slice(&line)?,
            Err(mpsc::RecvTimeoutError::Timeout) => return Ok(None),
            Err(mpsc::RecvTimeoutError::Disconnected) => bail!("the watch has ended"),
        };
        match event["type"].as_str() {
            None | Some("ERROR") => Err(anyhow!("the watch has failed: {event}")),
            Some(kind) => Ok(Some((kind.to_owned(), event["object"].take()))),
        }
    }
}
