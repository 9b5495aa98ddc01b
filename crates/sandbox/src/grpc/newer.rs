//! Makes a repo-server of Argo CD 3.4 pass for a later one, as far as its source says how.

use super::{Answer, Call, Fields, Status};

const INTERNAL: u32 = 13;

/// What a repo-server of Argo CD 3.`minor` adds to the answers of the real one.
#[derive(Clone, Copy, Debug)]
pub struct Newer {
    pub minor: u32,
}

impl Newer {
    /// `tagPrefix` is put before the revision, of which only `*` is a constraint here: it picks
    /// `v1.0.0`. Any rules on signatures refuse a commit whose `signature.txt` is not a good one.
    pub fn answer(self, mut call: Call) -> Answer {
        let request = call.request.clone();
        let (source, revision_field) = match call.method() {
            "Version" => return Ok(Fields::default().with(1, format!("v3.{}.0", self.minor))),
            "UpdateRevisionForPaths" if self.has_wrong_wire_type(&request) => {
                let message = "grpc: error unmarshalling request: proto: wrong wireType".into();
                return Err(Status {
                    code: INTERNAL,
                    message,
                });
            }
            "GenerateManifest" => (request.message(10), 2),
            "ResolveRevision" => (request.message(2).message(2).message(1), 3),
            _ => return call.forward(),
        };
        if !source.text(15).is_empty() && request.text(revision_field) == "*" {
            call.request = call
                .request
                .with(revision_field, source.text(15) + "v1.0.0");
        }
        let reply = call.forward()?;
        if request.message(28).message(1).all(1).next().is_none() {
            return Ok(reply);
        }
        let mut check = Fields::default().with(1, "GIT/GPG");
        if !reply.text(7).contains("Good signature") {
            check = check.with(
                2,
                format!("Failed verifying revision {}: unsigned", reply.text(4)),
            );
        }
        Ok(reply.with(9, Fields::default().with(1, check.to_bytes()).to_bytes()))
    }

    fn has_wrong_wire_type(self, request: &Fields) -> bool {
        let (repository, source) = (request.message(1), request.message(5));
        let since_3_5 = [request.number(17), source.number(15), repository.number(30)];
        since_3_5.iter().any(Option::is_some)
            || (self.minor >= 6 && source.message(10).all(5).next().is_some())
    }
}
