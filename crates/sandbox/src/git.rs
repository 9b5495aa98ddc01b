//! A Git repository that the repo-server can read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::process::Launch;
use crate::sandbox::Sandbox;

/// A repository with one branch, `main`, reached by a `file://` URL.
#[derive(Clone)]
pub struct GitRepo {
    git: Launch,
    folder: PathBuf,
}

impl GitRepo {
    pub fn new(sandbox: &Sandbox) -> Result<Self> {
        let folder = sandbox.new_folder("repo")?;
        let identity = [
            "-c",
            "user.name=Sandbox",
            "-c",
            "user.email=sandbox@example.invalid",
        ];
        let git = sandbox
            .launch("git")?
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .args(identity)
            .arg("-C")
            .arg(&folder);
        let repo = Self { git, folder };
        repo.git(&["init", "--quiet", "--initial-branch=main"])?;
        Ok(repo)
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.folder.display())
    }

    /// The work tree.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes a file for the next commit.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
        Ok(fs::write(path, content)?)
    }

    /// Removes a file or folder for the next commit.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = self.folder.join(path);
        Ok(if path.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }?)
    }

    /// Writes `files`, commits the whole work tree, and returns the commit's SHA.
    pub fn commit(
        &self,
        files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    ) -> Result<String> {
        for (path, content) in files {
            self.write(path, content)?;
        }
        self.commit_all()
    }

    /// Commits the whole work tree, and returns the commit's SHA.
    pub fn commit_all(&self) -> Result<String> {
        self.git(&["add", "--all"])?;
        self.git(&["commit", "--quiet", "--allow-empty", "--message=Change"])?;
        self.git(&["rev-parse", "HEAD"])
    }

    /// Runs git here, and returns what it printed, trimmed.
    pub fn git(&self, args: &[&str]) -> Result<String> {
        Ok(self
            .git
            .clone()
            .args(args)
            .run()?
            .success()?
            .trim()
            .to_owned())
    }
}
