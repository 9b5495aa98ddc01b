//! Finds the programs that the sandbox runs, installing them from conda-forge when needed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

/// The Argo CD release whose behaviour Tiphys matches.
pub const ARGOCD_VERSION: &str = "3.4.3";
const KUBERNETES_VERSION: &str = "1.34.3";
const HELM_VERSION: &str = "3.15.1";

/// Programs whose version on PATH does not matter.
const UNPINNED: [&str; 5] = [
    "etcd",
    "kube-controller-manager",
    "kubectl",
    "kustomize",
    "valkey-server",
];

/// The folders in which a sandbox looks for programs, best first.
#[derive(Debug, Clone)]
pub struct Programs {
    folders: Vec<PathBuf>,
}

impl Programs {
    /// Uses the programs on PATH if all are there in the right versions, and else installs them.
    /// With no `argocd_version`, `argocd` is `TIPHYS_SANDBOX_ARGOCD` or else of [`ARGOCD_VERSION`].
    pub fn install(argocd_version: Option<&str>) -> Result<Self> {
        let mut programs = Self::on_path();
        ensure!(
            programs.path("git").is_ok(),
            "git is not on PATH. Install it with your package manager, such as `apt install git`"
        );
        if !programs.are_suitable() {
            let packages = [
                &format!("kubernetes-server={KUBERNETES_VERSION}"),
                &format!("kubernetes-client={KUBERNETES_VERSION}"),
                &format!("kubernetes-helm={HELM_VERSION}"),
                &format!("argocd-cli={ARGOCD_VERSION}"),
                "etcd",
                "kustomize",
                "valkey-server",
            ];
            let name = format!("argocd-{ARGOCD_VERSION}-kubernetes-{KUBERNETES_VERSION}");
            programs.folders.insert(0, environment(&name, &packages)?);
        }
        let chosen = std::env::var_os("TIPHYS_SANDBOX_ARGOCD").filter(|path| !path.is_empty());
        if let Some(path) = chosen.filter(|_| argocd_version.is_none()) {
            programs
                .folders
                .insert(0, folder_with_argocd(path.as_ref())?);
        } else if let Some(version) = argocd_version.filter(|it| *it != ARGOCD_VERSION) {
            programs
                .folders
                .insert(0, package(&format!("argocd-cli={version}"))?);
        }
        Ok(programs)
    }

    fn on_path() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        Self {
            folders: std::env::split_paths(&path).collect(),
        }
    }

    fn are_suitable(&self) -> bool {
        let reports = |program, args: &[&str], version| {
            let output = self
                .path(program)
                .ok()
                .and_then(|path| Command::new(path).args(args).output().ok());
            output.is_some_and(|output| String::from_utf8_lossy(&output.stdout).contains(version))
        };
        UNPINNED.iter().all(|program| self.path(program).is_ok())
            && reports("helm", &["version", "--short"], HELM_VERSION)
            && reports("kube-apiserver", &["--version"], KUBERNETES_VERSION)
            && reports(
                "argocd",
                &["version", "--client", "--short"],
                ARGOCD_VERSION,
            )
    }

    pub fn path(&self, program: &str) -> Result<PathBuf> {
        self.folders
            .iter()
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
            .with_context(|| format!("{program} is not on PATH"))
    }

    /// A value for PATH under which these programs come first.
    pub fn search_path(&self) -> OsString {
        std::env::join_paths(&self.folders).unwrap_or_default()
    }

    /// A copy of `argocd` whose controller serves its metrics on `[::1]`.
    ///
    /// Stock's controller listens on every interface, and has no flag to say otherwise. The copy
    /// differs in that one format string, replaced by another of the same length.
    pub(crate) fn argocd_on_loopback(&self) -> Result<PathBuf> {
        const EVERYWHERE: &[u8; 10] = b"0.0.0.0:%d";
        const LOOPBACK: &[u8; 10] = b"[::1]:%01d";

        let original = self.path("argocd")?;
        let metadata = fs::metadata(&original)?;
        let name = format!("loopback-{}-{}", metadata.len(), metadata.mtime());
        let folder = cached(&name, |folder| {
            let mut bytes = fs::read(&original)?;
            let places: Vec<usize> = memchr::memmem::find_iter(&bytes, EVERYWHERE).collect();
            ensure!(
                !places.is_empty(),
                "cannot keep {} off the network",
                original.display()
            );
            for place in places {
                bytes[place..place + LOOPBACK.len()].copy_from_slice(LOOPBACK);
            }
            fs::create_dir_all(folder)?;
            // A file that this process has had open for writing may be inherited by a child that
            // another thread is starting, and cannot be run meanwhile. `cp` makes a clean one.
            let draft = folder.join("draft");
            fs::write(&draft, bytes)?;
            fs::set_permissions(&draft, metadata.permissions())?;
            let copied = Command::new("cp")
                .arg(&draft)
                .arg(folder.join("argocd"))
                .status()?;
            ensure!(copied.success(), "cannot write to {}", folder.display());
            Ok(fs::remove_file(draft)?)
        })?;
        Ok(folder.join("argocd"))
    }
}

/// A folder that holds nothing but `program`, under the name `argocd`.
fn folder_with_argocd(program: &Path) -> Result<PathBuf> {
    let program = fs::canonicalize(program)
        .with_context(|| format!("cannot find TIPHYS_SANDBOX_ARGOCD ({})", program.display()))?;
    let name = format!("argocd-at{}", program.to_string_lossy().replace('/', "-"));
    cached(&name, |folder| {
        fs::create_dir_all(folder)?;
        Ok(std::os::unix::fs::symlink(&program, folder.join("argocd"))?)
    })
}

/// Installs one more conda-forge package, such as `prometheus` or `argocd-cli=2.12.3`, and returns
/// the folder that holds its programs.
pub fn package(spec: &str) -> Result<PathBuf> {
    environment(&spec.replace('=', "-"), &[spec])
}

fn environment(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = cached(name, |folder| {
        let on_path = Programs::on_path();
        let Some(installer) = ["micromamba", "mamba", "conda"]
            .iter()
            .find_map(|name| on_path.path(name).ok())
        else {
            bail!(
                "the sandbox installs {} from conda-forge, but micromamba, mamba and conda are all \
                 missing from PATH. Install one; micromamba is a single file: \
                 https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
                packages.join(", ")
            );
        };
        let style = ProgressStyle::with_template("{spinner:.cyan} {wide_msg} {elapsed}")?;
        let message = format!("Installing, once: {}", packages.join(" "));
        let progress = ProgressBar::new_spinner()
            .with_style(style)
            .with_message(message.clone());
        if progress.is_hidden() {
            eprintln!("{message}");
        }
        progress.enable_steady_tick(Duration::from_millis(100));
        let output = Command::new(&installer)
            .args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                "conda-forge",
                "--prefix",
            ])
            .arg(folder)
            .args(packages)
            .output();
        progress.finish_and_clear();
        let output = output.with_context(|| format!("cannot run {}", installer.display()))?;
        ensure!(
            output.status.success(),
            "{} could not install {}:\n{}{}",
            installer.display(),
            packages.join(" "),
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    })?;
    Ok(folder.join("bin"))
}

/// Runs `create` unless some process has completed it before. Concurrent callers take turns.
fn cached(name: &str, create: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache_folder()?;
    let folder = cache.join(name);
    let complete = folder.join(".complete");
    if complete.exists() {
        return Ok(folder);
    }
    fs::create_dir_all(&cache).with_context(|| {
        format!(
            "cannot create {}; set TIPHYS_SANDBOX_CACHE to another folder",
            cache.display()
        )
    })?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !complete.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        create(&folder)?;
        File::create(complete)?;
    }
    Ok(folder)
}

fn cache_folder() -> Result<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let folder = variable("TIPHYS_SANDBOX_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("tiphys-sandbox")))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/tiphys-sandbox")))
        .context(
            "there is no home folder; set TIPHYS_SANDBOX_CACHE to a folder for the programs",
        )?;
    Ok(std::path::absolute(folder)?)
}
