//! The source hydrator, on the real commit-server. A proxy before it shows and holds back calls.

mod failures;
mod like_stock;
mod ownership;
mod triggers;

use std::sync::Arc;

use parking_lot::Mutex;
use tiphys_sandbox::grpc::{Call, Fields, Proxy};
use tiphys_sandbox::*;

use crate::support::{config_map, tiphys};

const HYDRATE: &str = "argocd.argoproj.io/hydrate";

/// An install with one cluster and one repository.
struct Bench {
    argo: Argo,
    repo: GitRepo,
    server: String,
    namespace: String,
    calls: Arc<Mutex<Calls>>,
    proxy: Proxy,
}

#[derive(Default)]
struct Calls {
    received: Vec<Fields>,
    answered: usize,
    rejected: usize,
    /// Whether two calls for one branch were ever under way together.
    overlapped: bool,
    under_way: Vec<String>,
    /// The next call for this branch waits until `released`.
    hold: Option<String>,
    released: bool,
}

impl Bench {
    fn new(name: &str) -> Result<Self> {
        Self::on(Argo::on_shared_hub(name)?)
    }

    fn on(argo: Argo) -> Result<Self> {
        static SERVER: Lazy<CommitServer> = Lazy::new();
        let commit_server = SERVER.get_or_start(|| CommitServer::start(argo.sandbox()))?;
        let (namespace, calls) = (
            format!("{}-apps", argo.namespace()),
            Arc::<Mutex<Calls>>::default(),
        );
        let seen = calls.clone();
        let proxy = Proxy::to(commit_server.address(), move |call: Call| {
            let branch = call.request.text(3);
            let is_held = {
                let mut calls = seen.lock();
                calls.received.push(call.request.clone());
                calls.overlapped |= calls.under_way.contains(&branch);
                calls.under_way.push(branch.clone());
                calls.hold.take_if(|held| *held == branch).is_some()
            };
            if is_held {
                let _ = wait_until("the call is released", || Ok(seen.lock().released));
            }
            let answer = call.forward();
            let mut calls = seen.lock();
            calls.under_way.retain(|it| *it != branch);
            calls.answered += 1;
            calls.rejected += usize::from(answer.is_err());
            answer
        })?;
        Ok(Self {
            repo: GitRepo::new(argo.sandbox())?,
            server: argo.add_cluster("c", argo.hub(), &[&namespace])?.server,
            argo,
            namespace,
            calls,
            proxy,
        })
    }

    /// It checks nothing unasked.
    fn controller(&self, implementation: &Implementation) -> ControllerBuilder {
        (self.argo.controller(implementation))
            .args(["--hydrator-enabled", "--app-resync=3600"])
            .arg(format!("--commit-server={}", self.proxy.address()))
    }

    fn start(&self) -> Result<Controller> {
        self.controller(&tiphys()).start()
    }

    /// Gives each of these dry folders one ConfigMap with this value.
    fn commit(&self, names: &[&str], value: &str) -> Result<String> {
        self.repo.commit(
            names
                .iter()
                .map(|name| (format!("dry/{name}/map.yaml"), config_map(name, value))),
        )
    }

    /// Hydrates `dry/NAME` to the folder `NAME` of `branch`.
    fn member(&self, name: &str, branch: &str) -> ApplicationBuilder<'_> {
        let hydrator = json!({
            "drySource": {"repoURL": self.repo.url(), "targetRevision": "main", "path": format!("dry/{name}")},
            "syncSource": {"targetBranch": branch, "path": name},
        });
        (self
            .argo
            .application(name, &self.repo, "", &self.server, &self.namespace))
        .with(&json!({"spec": {"source": null, "sourceHydrator": hydrator}}))
    }

    fn edit(&self, name: &str, hydrator: Value) -> Result<Value> {
        self.argo
            .applications()
            .patch(name, &self::hydrator(hydrator))
    }

    fn annotate(&self, name: &str, key: &str, value: Value) -> Result<Value> {
        self.argo
            .applications()
            .patch(name, &json!({"metadata": {"annotations": {key: value}}}))
    }

    fn ask(&self, name: &str) -> Result<Value> {
        self.annotate(name, HYDRATE, "normal".into())
    }

    /// Waits until it is hydrated from this commit with its present spec, and gives the result.
    fn hydrated(&self, name: &str, dry_sha: &str) -> Result<String> {
        let app = self.argo.applications().wait(name, "hydrated", |app| {
            let operation = operation(app);
            operation["phase"] == "Hydrated"
                && operation["drySHA"] == dry_sha
                && operation["sourceHydrator"]["syncSource"]
                    == app["spec"]["sourceHydrator"]["syncSource"]
                && app["metadata"]["annotations"][HYDRATE].is_null()
        })?;
        Ok(operation(&app)["hydratedSHA"]
            .as_str()
            .unwrap_or_default()
            .to_owned())
    }

    fn failed(&self, name: &str, part: &str) -> Result<Value> {
        self.argo
            .applications()
            .wait(name, &format!("Failed with {part:?}"), |app| {
                let operation = operation(app);
                operation["phase"] == "Failed"
                    && operation["message"]
                        .as_str()
                        .is_some_and(|it| it.contains(part))
            })
    }

    fn manifest(&self, branch: &str, folder: &str) -> Result<String> {
        self.repo
            .git(&["show", &format!("{branch}:{folder}/manifest.yaml")])
    }

    fn deployed(&self, name: &str, value: &str) -> Result<Value> {
        let maps = self.argo.api().objects("v1", "ConfigMap", &self.namespace);
        maps.wait(name, "deployed", |map| map["data"]["value"] == value)
    }

    fn calls_for(&self, branch: &str) -> Vec<Fields> {
        Vec::from_iter(
            self.calls
                .lock()
                .received
                .iter()
                .filter(|it| it.text(3) == branch)
                .cloned(),
        )
    }

    /// Does `cause`, and returns once the call that it brings about is being held.
    fn hold(&self, branch: &str, cause: impl FnOnce() -> Result<Value>) -> Result<()> {
        self.calls.lock().released = false;
        self.calls.lock().hold = Some(branch.to_owned());
        cause()?;
        wait_until("a call is held", || Ok(self.calls.lock().hold.is_none()))
    }

    fn release(&self) -> Result<()> {
        let answered = self.calls.lock().answered;
        self.calls.lock().released = true;
        wait_until("the held call is answered", || {
            Ok(self.calls.lock().answered > answered)
        })
    }
}

fn hydrator(spec: Value) -> Value {
    json!({"spec": {"sourceHydrator": spec}})
}

fn operation(app: &Value) -> &Value {
    &app["status"]["sourceHydrator"]["currentOperation"]
}
