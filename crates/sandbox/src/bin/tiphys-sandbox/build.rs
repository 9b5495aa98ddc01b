//! Builds the `tiphys` binary from this checkout.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

#[derive(clap::Args)]
pub struct Binary {
    /// Run this `tiphys` binary instead of building one.
    #[arg(long, value_name = "PATH")]
    tiphys: Option<PathBuf>,
}

impl Binary {
    /// `profile` is Cargo's: `dev` or `release`.
    pub fn find_or_build(&self, profile: &str) -> Result<PathBuf> {
        match &self.tiphys {
            Some(path) => path
                .canonicalize()
                .with_context(|| format!("cannot use --tiphys {}", path.display())),
            None => build(profile),
        }
    }
}

fn build(profile: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes our own package in these. Build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    let output = cargo
        .args([
            "build",
            "--bin=tiphys",
            "--message-format=json-render-diagnostics",
            "--profile",
            profile,
        ])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo; give a binary with --tiphys")?;
    ensure!(output.status.success(), "cargo could not build tiphys");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable")
}
