//! Argo CD's bundled health scripts. They are its code, so they are read from an installation of
//! it and never shipped.

mod embedded;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use tiphys_argocd::Glob;

use crate::lua::{Libraries, Script};
use embedded::Embedded;

const SCRIPT_SUFFIX: &str = "/health.lua";

/// The bundled scripts, each compiled when it is first used. The default has none.
#[derive(Default)]
pub struct Scripts {
    /// By `group/Kind`.
    exact: BTreeMap<String, Script>,
    /// For folders with `_`, which stands for `*`, in the order of their names.
    patterns: Vec<(Glob, Script)>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(
        "Argo CD's health scripts were not found, and health would differ without them: put the \
         `argocd` program on PATH, or name a copy of its resource_customizations folder"
    )]
    NoProgram,
    #[error("cannot read health scripts from {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{0} holds no health scripts: expected Argo CD's `argocd` program, or a folder of GROUP/KIND/health.lua"
    )]
    Empty(PathBuf),
}

impl Scripts {
    /// Reads `directory` if one is given, and otherwise the `argocd` program on PATH.
    pub fn load(directory: Option<&Path>) -> Result<Arc<Self>, LoadError> {
        if let Some(directory) = directory {
            return Self::from_sources(directory, read_directory(directory));
        }
        let path = env::var_os("PATH").unwrap_or_default();
        let mut candidates = env::split_paths(&path).map(|folder| folder.join("argocd"));
        Self::from_program(
            &candidates
                .find(|path| path.is_file())
                .ok_or(LoadError::NoProgram)?,
        )
    }

    /// Reads the scripts that are compiled into an `argocd` program, without running it.
    pub fn from_program(program: &Path) -> Result<Arc<Self>, LoadError> {
        Self::from_sources(program, read_program(program))
    }

    fn from_sources(path: &Path, sources: io::Result<Sources>) -> Result<Arc<Self>, LoadError> {
        let sources = sources.map_err(|cause| LoadError::Unreadable {
            path: path.into(),
            cause,
        })?;
        if sources.is_empty() {
            return Err(LoadError::Empty(path.into()));
        }
        let mut scripts = Self::default();
        for (folder, source) in sources {
            let script = Script::new(&source, Libraries::Open);
            if folder.contains('_') {
                let glob = Glob::with_separator(&folder.replace('_', "*"), '/');
                scripts.patterns.push((glob, script));
            } else {
                scripts.exact.insert(folder, script);
            }
        }
        Ok(Arc::new(scripts))
    }

    pub fn count(&self) -> usize {
        self.exact.len() + self.patterns.len()
    }

    pub(crate) fn find(&self, key: &str) -> Option<&Script> {
        self.exact.get(key).or_else(|| {
            let (_, script) = self.patterns.iter().find(|(glob, _)| glob.matches(key))?;
            Some(script)
        })
    }
}

/// Script texts by folder.
type Sources = BTreeMap<String, String>;

fn read_program(program: &Path) -> io::Result<Sources> {
    let mut sources = Sources::new();
    if let Some(files) = Embedded::find(program, SCRIPT_SUFFIX)? {
        for name in files.names() {
            if let Some(folder) = name.strip_suffix(SCRIPT_SUFFIX) {
                sources.insert(folder.into(), files.read(name)?);
            }
        }
    }
    Ok(sources)
}

/// A script lies at `GROUP/KIND/health.lua`, or for a core kind at `KIND/health.lua`.
fn read_directory(root: &Path) -> io::Result<Sources> {
    let mut sources = Sources::new();
    for outer in subfolders(root)? {
        let inner = subfolders(&root.join(&outer))?;
        let inner = inner.iter().map(|inner| format!("{outer}/{inner}"));
        for folder in inner.chain([outer.clone()]) {
            let file = root.join(format!("{folder}{SCRIPT_SUFFIX}"));
            if file.is_file() {
                let bytes = fs::read(file)?;
                sources.insert(folder, String::from_utf8_lossy(&bytes).into());
            }
        }
    }
    Ok(sources)
}

/// Hidden folders are skipped: a mounted ConfigMap keeps a second copy of itself in `..data`.
fn subfolders(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && entry.path().is_dir() {
            names.push(name);
        }
    }
    Ok(names)
}
