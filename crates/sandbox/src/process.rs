//! One program of the sandbox: how it is started, signalled, restarted and measured.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::sandbox::Sandbox;
use crate::wait::wait_for;

type Probe = Arc<dyn Fn() -> bool + Send + Sync>;

/// A program with its arguments and environment.
///
/// It inherits no variable from the caller, so it can reach neither the user's own clusters nor
/// their credentials. HOME, TMPDIR and the working directory are a new scratch folder.
#[derive(Clone)]
pub struct Launch {
    sandbox: Sandbox,
    name: String,
    folder: PathBuf,
    program: PathBuf,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    ready: Probe,
}

impl Launch {
    pub(crate) fn new(sandbox: &Sandbox, name: &str, program: PathBuf) -> Result<Self> {
        let folder = sandbox.new_folder(name)?;
        let launch = Self {
            sandbox: sandbox.clone(),
            name: name.to_owned(),
            folder: folder.clone(),
            program,
            args: Vec::new(),
            env: BTreeMap::new(),
            ready: Arc::new(|| true),
        };
        Ok(launch
            .env("PATH", sandbox.programs().search_path())
            .env("HOME", &folder)
            .env("TMPDIR", &folder)
            // Go programs trade memory for CPU, as far as two large API servers leave room for.
            .env("GOGC", "400")
            .env("GOMEMLIMIT", "6GiB"))
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env
            .insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    /// Makes every start wait until `probe` is true.
    pub fn ready_when(mut self, probe: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.ready = Arc::new(probe);
        self
    }

    /// Makes every start wait until the program accepts connections at `address`.
    pub fn ready_on(self, address: SocketAddr) -> Self {
        self.ready_when(move || TcpStream::connect(address).is_ok())
    }

    /// The program's own scratch folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes a file into the program's folder and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        let path = self.folder.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path.to_string_lossy().into_owned())
    }

    /// For callers that need their own pipes. What it spawns still ends with the sandbox.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(&self.args)
            .env_clear()
            .envs(&self.env)
            .current_dir(&self.folder);
        command
            .stdin(Stdio::null())
            .process_group(self.sandbox.process_group());
        command
    }

    /// Runs the program to its end.
    pub fn run(&self) -> Result<Output> {
        let output = self.command().output().with_context(|| self.cannot_run())?;
        Ok(Output {
            program: self.name.clone(),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Starts the program and waits until it is ready.
    pub fn start(self) -> Result<Process> {
        let process = self.spawn()?;
        process.wait_ready()?;
        Ok(process)
    }

    /// Starts the program without waiting for it.
    pub fn spawn(self) -> Result<Process> {
        Ok(Process {
            child: Mutex::new(self.child()?),
            launch: self,
        })
    }

    fn child(&self) -> Result<Child> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log_path())?;
        self.command()
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| self.cannot_run())
    }

    fn log_path(&self) -> PathBuf {
        self.folder.join("log")
    }

    fn cannot_run(&self) -> String {
        format!("cannot run {}", self.program.display())
    }
}

/// What a finished command left.
#[derive(Debug, Clone)]
pub struct Output {
    program: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output, or an error with everything printed unless the exit code is 0.
    pub fn success(self) -> Result<String> {
        let Self {
            program,
            code,
            stdout,
            stderr,
        } = self;
        ensure!(
            code == Some(0),
            "{program} failed with code {code:?}:\n{stdout}{stderr}"
        );
        Ok(stdout)
    }
}

/// What a process has cost so far, not counting its children.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub cpu: Duration,
    /// Resident anonymous memory.
    pub heap_bytes: u64,
    pub peak_rss_bytes: u64,
}

/// A running program. Dropping it kills it; during a panic that also prints the end of its log.
pub struct Process {
    launch: Launch,
    child: Mutex<Child>,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    /// Fails at once, with the end of the log, if the program exits first.
    pub fn wait_ready(&self) -> Result<()> {
        let name = &self.launch.name;
        let outcome = wait_for(&format!("{name} to be ready"), || {
            Ok(match self.exit_status() {
                Some(status) => Some(Err(anyhow!("{name} ended before it was ready ({status})"))),
                None => (self.launch.ready)().then_some(Ok(())),
            })
        });
        outcome
            .flatten()
            .map_err(|error| anyhow!("{error}. Its log ends:\n{}", self.log_tail()))
    }

    pub fn wait_exit(&self) -> Result<ExitStatus> {
        wait_for(&format!("{} to exit", self.launch.name), || {
            Ok(self.exit_status())
        })
    }

    /// SIGKILL. Returns when the process is gone.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// SIGTERM. Returns at once; see [`Self::wait_exit`].
    pub fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    /// SIGTERM, then waits for the exit.
    pub fn stop(&self) -> Result<ExitStatus> {
        self.terminate();
        self.wait_exit()
    }

    /// SIGSTOP.
    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// SIGCONT.
    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Kills the program if it runs, starts it again on the same ports, and waits until it is ready.
    pub fn restart(&self) -> Result<()> {
        self.kill();
        *self.child.lock() = self.launch.child()?;
        self.wait_ready()
    }

    fn signal(&self, signal: Signal) {
        // Once a child has been reaped its number may be someone else's.
        let mut child = self.child.lock();
        if let Ok(None) = child.try_wait() {
            let _ = kill(Pid::from_raw(child.id().cast_signed()), signal);
        }
    }

    /// Everything that it has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    pub fn log_path(&self) -> PathBuf {
        self.launch.log_path()
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(25)..].join("\n")
    }

    /// Its own processor time, and that of the children that it has waited for.
    pub fn cpu_with_children(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid()))?;
        // `cutime` and `cstime`, in hundredths of a second.
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        let ticks = fields.skip(13).take(2).map(str::parse::<u64>);
        Ok(self.usage()?.cpu + Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
    }

    pub fn usage(&self) -> Result<Usage> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        // `/proc` counts CPU time in steps of 10 ms, which is much of a small workload's cost.
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.pid().cast_signed()))?;
        let bytes = |key: &str| -> Result<u64> {
            let line = status.lines().find_map(|line| line.strip_prefix(key));
            let line = line.with_context(|| format!("{} has ended", self.launch.name))?;
            Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
        };
        Ok(Usage {
            cpu: clock.now()?.into(),
            heap_bytes: bytes("RssAnon:")?,
            peak_rss_bytes: bytes("VmHWM:")?,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!(
                "--- end of the log of {} ---\n{}",
                self.launch.name,
                self.log_tail()
            );
        }
    }
}
