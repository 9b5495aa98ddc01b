//! The clients against a real Valkey and stock's repo-server.

mod newer;
mod redis;
mod repo;

use std::path::PathBuf;

use tiphys_sandbox::{Result, Sandbox};

/// Writes `tls.crt`, `tls.key` and `ca.crt`, for loopback, into a new folder.
fn certificates(sandbox: &Sandbox) -> Result<PathBuf> {
    let folder = sandbox.new_folder("tls")?;
    let issued = sandbox.certificate("service", "services")?;
    std::fs::write(folder.join("tls.crt"), issued.certificate)?;
    std::fs::write(folder.join("tls.key"), issued.key)?;
    std::fs::write(folder.join("ca.crt"), sandbox.authority())?;
    Ok(folder)
}
