//! Follows tens of thousands of objects on a busy server.
//!
//! A watch that begins with all of them is ended for being slow before it has sent the last. So this
//! lists in pages, and resumes its watch where that was ended.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tiphys_sandbox::{Objects, Watch};

const PAGE: usize = 500;

pub struct Follower {
    objects: Objects,
    /// Listed, and not yet given out.
    listed: Vec<Value>,
    position: Position,
}

enum Position {
    /// With the token of the next page, which is empty for the first.
    Listing(String),
    /// `watch` is absent until it is opened.
    At {
        version: String,
        watch: Option<Watch>,
    },
}

impl Follower {
    /// Gives each object, and then each change.
    pub fn of_all(objects: Objects) -> Self {
        let (listed, position) = (Vec::new(), Position::Listing(String::new()));
        Self {
            objects,
            listed,
            position,
        }
    }

    /// Gives only what changes from now on.
    pub fn of_changes(objects: Objects) -> Result<Self> {
        let position = Position::after(&objects.page("limit=1")?.1);
        Ok(Self {
            position,
            ..Self::of_all(objects)
        })
    }

    /// `None` if there is nothing just now.
    pub fn next(&mut self) -> Result<Option<Value>> {
        if let Some(object) = self.listed.pop() {
            return Ok(Some(object));
        }
        match &mut self.position {
            Position::Listing(token) => {
                // After a failure the list begins again, since the token may have expired.
                let token = std::mem::take(token);
                let (items, list) =
                    (self.objects).page(&format!("limit={PAGE}&continue={token}"))?;
                self.listed = items;
                self.position = match list["continue"].as_str().filter(|it| !it.is_empty()) {
                    Some(token) => Position::Listing(token.into()),
                    None => Position::after(&list),
                };
                Ok(None)
            }
            Position::At { version, watch } => {
                let is_new = watch.is_none();
                let open = (watch.take()).map_or_else(|| self.objects.watch_from(version), Ok)?;
                match open.next(Duration::from_secs(1)) {
                    Ok(event) => {
                        *watch = Some(open);
                        let object = event.map(|(_, object)| object);
                        if let Some(object) = &object {
                            *version = version_in(&object["metadata"]);
                        }
                        return Ok(object);
                    }
                    // The server no longer has that version.
                    Err(_) if is_new => self.position = Position::Listing(String::new()),
                    Err(_) => {}
                }
                Ok(None)
            }
        }
    }
}

impl Position {
    fn after(list: &Value) -> Self {
        let (version, watch) = (version_in(list), None);
        Self::At { version, watch }
    }
}

fn version_in(metadata: &Value) -> String {
    (metadata["resourceVersion"].as_str().unwrap_or_default()).to_owned()
}
