//! What the programs of one sandbox share, and the watchdog that ends them.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::cluster::Etcd;
use crate::credentials::{Credentials, Identity, KeyAndCertificate};
use crate::process::Launch;
use crate::programs::Programs;

/// A scratch folder, programs and credentials. Clones share them.
///
/// When the last clone goes, or this process ends in any way, every program that was started in
/// the sandbox is killed and the folder is removed. `TIPHYS_SANDBOX_KEEP=1` keeps the folder.
#[derive(Clone)]
pub struct Sandbox(Arc<Inner>);

struct Inner {
    folder: PathBuf,
    programs: Programs,
    credentials: Credentials,
    etcd: Mutex<Weak<Etcd>>,
    serial: AtomicUsize,
    watchdog: Watchdog,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        Self::with_programs(Programs::install(None)?)
    }

    /// A sandbox whose stock components are of this release, whatever `TIPHYS_SANDBOX_ARGOCD` says.
    pub fn with_argocd(version: &str) -> Result<Self> {
        Self::with_programs(Programs::install(Some(version))?)
    }

    fn with_programs(programs: Programs) -> Result<Self> {
        let credentials = Credentials::generate()?;
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("tiphys-")
            .permissions(private)
            .tempdir();
        let folder = folder.context("cannot create a scratch folder")?.keep();
        let keep = std::env::var_os("TIPHYS_SANDBOX_KEEP").is_some_and(|value| !value.is_empty());
        if keep {
            eprintln!("Keeping the sandbox's files in {}", folder.display());
        }
        let watchdog = Watchdog::start((!keep).then_some(&folder))?;
        let (etcd, serial) = Default::default();
        Ok(Self(Arc::new(Inner {
            folder,
            programs,
            credentials,
            etcd,
            serial,
            watchdog,
        })))
    }

    pub fn programs(&self) -> &Programs {
        &self.0.programs
    }

    /// The scratch folder. Each program has a folder in it, with its output in a file named `log`.
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// Creates an empty folder whose name starts with `name`.
    pub fn new_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.0.folder.join(self.unique(name));
        std::fs::create_dir(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(folder)
    }

    /// `name` and a number that this sandbox has not given out before.
    pub fn unique(&self, name: &str) -> String {
        format!("{name}-{}", self.0.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// Prepares to run one of the sandbox's programs, or any other by its absolute path.
    pub fn launch(&self, program: impl AsRef<Path>) -> Result<Launch> {
        let program = program.as_ref();
        let path = if program.is_absolute() {
            program.to_owned()
        } else {
            self.programs().path(&program.to_string_lossy())?
        };
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        Launch::new(self, &name, path)
    }

    /// A new token with every right, whose requests the audit log shows under `name`.
    pub fn identity(&self, name: &str) -> Result<Identity> {
        self.0.credentials.identity(name)
    }

    /// The certificate authority in PEM. It signs every server and client certificate here.
    pub fn authority(&self) -> String {
        self.0.credentials.authority_pem()
    }

    /// A certificate that serves `localhost` and `127.0.0.1`, and that clusters accept from a
    /// client as `user` in `group`. The group `system:masters` has every right.
    pub fn certificate(&self, user: &str, group: &str) -> Result<KeyAndCertificate> {
        self.0.credentials.certificate(user, group)
    }

    pub(crate) fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    pub(crate) fn process_group(&self) -> i32 {
        self.0.watchdog.anchor.id().cast_signed()
    }

    /// The one etcd, which runs while any cluster needs it.
    pub(crate) fn etcd(&self) -> Result<Arc<Etcd>> {
        let mut slot = self.0.etcd.lock();
        if let Some(etcd) = slot.upgrade() {
            return Ok(etcd);
        }
        let etcd = Arc::new(Etcd::start(self)?);
        *slot = Arc::downgrade(&etcd);
        Ok(etcd)
    }
}

/// Cleans up where destructors cannot: after a signal, or for a sandbox in a `static`.
///
/// Every program joins one process group. A shell outside that group waits on a pipe whose other
/// end only this process holds, so the kernel wakes it however this process ends.
struct Watchdog {
    /// Leads the group, so that its number stays ours while no program is running.
    anchor: Child,
    shell: Child,
}

const WATCHDOG_SCRIPT: &str = r#"
trap '' HUP INT TERM
read -r _
kill -s KILL -- "-$1"
[ -z "$2" ] || rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }
"#;

impl Watchdog {
    fn start(folder_to_remove: Option<&PathBuf>) -> Result<Self> {
        let detached = |command: &mut Command| {
            let command = command
                .process_group(0)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command
                .spawn()
                .context("cannot start the sandbox's watchdog")
        };
        let anchor = detached(
            Command::new("sleep")
                .arg(i32::MAX.to_string())
                .stdin(Stdio::null()),
        )?;
        let shell = detached(
            Command::new("sh")
                .args([
                    "-c",
                    WATCHDOG_SCRIPT,
                    "tiphys-sandbox-watchdog",
                    &anchor.id().to_string(),
                ])
                .args(folder_to_remove)
                .stdin(Stdio::piped()),
        )?;
        Ok(Self { anchor, shell })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.shell.wait();
        let _ = self.anchor.wait();
    }
}
