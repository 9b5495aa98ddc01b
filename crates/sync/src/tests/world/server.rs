//! How the cluster answers each request. Words in an object's name make it refuse.

use serde_json::json;
use tiphys_argocd::Time;
use tiphys_object::Manifest;

use super::objects::{label, with};
use super::{Killed, World};
use crate::{FailureKind, Reply, Request, Verb};

impl World {
    pub(super) fn serve(&mut self, request: &Request) -> Result<Reply, Killed> {
        if let Verb::Delete { .. } = request.verb
            && let Some(interfere) = self.before_delete.take()
        {
            interfere(self);
        }
        let name = label(&request.key);
        let lower = name.to_lowercase();
        let (verb, reply) = match (&request.verb, self.cluster.get(&request.key).cloned()) {
            (Verb::Read, live) => {
                let failure = self
                    .reads_fail
                    .map(|kind| Reply::failed(kind, "the GET failed"));
                return Ok(failure.unwrap_or(Reply::Object(live)));
            }
            (Verb::Apply { mode, .. }, _) if mode.dry_run && name.contains("malformed") => {
                return Ok(Reply::failed(
                    FailureKind::Refused,
                    format!("{name} is malformed"),
                ));
            }
            (Verb::Apply { mode, .. }, _) if mode.dry_run => {
                return Ok(Reply::Applied(format!("{lower} created (dry run)")));
            }
            (Verb::Apply { manifest, .. }, _) if name.contains("refused") => {
                return Ok(Reply::failed(
                    FailureKind::Refused,
                    format!("{name} is invalid: {}", manifest["data"]),
                ));
            }
            (Verb::Apply { .. }, _) if request.key.kind == "Widget" && self.crds_are_slow => {
                return Ok(Reply::failed(
                    FailureKind::KindNotServed,
                    "no matches for kind",
                ));
            }
            (Verb::Apply { mode, .. }, Some(live)) if mode.force => {
                if !live.is_terminating() {
                    self.edit(&name, json!({"metadata": {"deletionTimestamp": self.now}}));
                    self.wrote(format!("delete {name}"))?;
                }
                let Some(old) = self.live(&name) else {
                    return self.serve(request);
                };
                let since = Time::parse(old.str_at(&["metadata", "deletionTimestamp"])).unwrap();
                return Ok(Reply::StillTerminating { since });
            }
            (Verb::Apply { manifest, .. }, Some(live)) => {
                self.put(with(live, manifest.clone()));
                ("update", Reply::Applied(format!("{lower} configured")))
            }
            (Verb::Apply { manifest, .. }, None) => {
                self.put(manifest.clone());
                ("create", Reply::Applied(format!("{lower} created")))
            }
            (Verb::Create(_), Some(_)) => return Ok(Reply::Conflict),
            (Verb::Create(manifest), None) => {
                self.put(manifest.clone());
                ("create", Reply::Object(self.live(&name).cloned()))
            }
            (_, None) => return Ok(Reply::Object(None)),
            (_, Some(_)) if name.contains("protected") => {
                return Ok(Reply::failed(
                    FailureKind::Forbidden,
                    format!("{name} is forbidden"),
                ));
            }
            (
                Verb::SetFinalizers {
                    resource_version, ..
                }
                | Verb::Delete {
                    resource_version, ..
                },
                Some(live),
            ) if !resource_version.is_empty() && live.resource_version() != resource_version => {
                return Ok(Reply::Conflict);
            }
            (Verb::SetFinalizers { finalizers, .. }, Some(_)) => {
                self.edit(&name, json!({"metadata": {"finalizers": finalizers}}));
                ("release", Reply::Object(self.live(&name).cloned()))
            }
            (Verb::HandOver { patch, .. }, Some(live)) => {
                if patch.resource_version() != live.resource_version() {
                    return Ok(Reply::Conflict);
                }
                self.edit(&name, patch.clone());
                ("hand over", Reply::Object(self.live(&name).cloned()))
            }
            (Verb::Delete { .. }, Some(_)) => {
                self.edit(&name, json!({"metadata": {"deletionTimestamp": self.now}}));
                ("delete", Reply::Deleted)
            }
        };
        self.wrote(format!("{verb} {name}"))?;
        if self.lost_replies > 0 {
            self.lost_replies -= 1;
            return Ok(Reply::failed(FailureKind::Unanswered, "timed out"));
        }
        Ok(reply)
    }
}
