//! The sandbox keeps to loopback and leaves nothing behind.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use tiphys_sandbox::{Argo, Context, Implementation, Redis, Result, Sandbox, wait_until};

/// The local addresses of the listening TCP sockets of `pid`, as `/proc` spells them.
fn listening_addresses(pid: u32) -> Result<Vec<String>> {
    let sockets: HashSet<_> = fs::read_dir(format!("/proc/{pid}/fd"))?
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
        .collect();
    let table = fs::read_to_string("/proc/net/tcp")? + &fs::read_to_string("/proc/net/tcp6")?;
    let rows = table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    Ok(rows
        .filter(|row| {
            row[3] == "0A" && sockets.contains(Path::new(&format!("socket:[{}]", row[9])))
        })
        .filter_map(|row| Some(row[1].split_once(':')?.0.to_owned()))
        .collect())
}

#[test]
fn every_program_listens_on_loopback_only() -> Result<()> {
    const LOOPBACK: [&str; 2] = ["0100007F", "00000000000000000000000001000000"];

    let argo = Argo::on_shared_hub("confinement")?;
    let stock = argo.controller(&Implementation::Stock).start()?;
    let programs = [
        argo.hub().process(),
        argo.redis()?.process(),
        argo.repo_server()?.process(),
        argo.server()?.process(),
        &stock,
    ];
    for program in programs {
        let addresses = listening_addresses(program.pid())?;
        assert!(!addresses.is_empty());
        assert!(
            addresses
                .iter()
                .all(|address| LOOPBACK.contains(&address.as_str())),
            "{addresses:?}"
        );
    }
    Ok(())
}

#[test]
fn killing_the_owner_of_a_sandbox_ends_its_programs_and_removes_its_files() -> Result<()> {
    const ROLE: &str = "TIPHYS_TEST_SANDBOX_OWNER";

    // The test runs itself as the owner, which holds a sandbox until its input ends.
    if std::env::var_os(ROLE).is_some() {
        let sandbox = Sandbox::new()?;
        let redis = Redis::start(&sandbox)?;
        eprintln!("{} {}", redis.process().pid(), sandbox.folder().display());
        std::io::stdin().read_line(&mut String::new())?;
        return Ok(());
    }
    let mut owner = Command::new(std::env::current_exe()?)
        .args(["--nocapture", "killing_the_owner_of_a_sandbox"])
        .env(ROLE, "1")
        .env_remove("TIPHYS_SANDBOX_KEEP")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(owner.stderr.take().context("no pipe")?)
        .lines()
        .map_while(Result::ok);
    let line = lines
        .find(|line| line.starts_with(char::is_numeric))
        .context("the owner failed")?;
    let (pid, folder) = line.split_once(' ').context("no folder")?;
    // A process that has ended has no program, even before it is reaped.
    let is_running = || fs::read_link(format!("/proc/{pid}/exe")).is_ok();
    assert!(is_running() && Path::new(folder).exists());

    owner.kill()?;
    owner.wait()?;
    wait_until("the watchdog to clean up", || {
        Ok(!is_running() && !Path::new(folder).exists())
    })
}
