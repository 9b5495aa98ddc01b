//! Reads a list page by page, and hands out each object as soon as its last byte has come.

use bytes::{Buf, Bytes, BytesMut};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tiphys_object::Gvk;

use crate::connection::{Request, Response, check_size};
use crate::{Collection, Connection, Error};

/// A whole list.
#[derive(Clone, Debug)]
pub struct List {
    /// Each as JSON, with `apiVersion` and `kind`.
    pub objects: Vec<Bytes>,
    pub resource_version: String,
}

/// A list being read. After an error, start a new one.
#[derive(Default)]
pub(crate) struct Listing {
    page: Option<(Response, Splitter)>,
    /// What the last whole page said of itself.
    position: Option<ListMeta>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

impl Listing {
    /// The next object, or `None` once the whole list has been seen.
    pub async fn next(
        &mut self,
        connection: &Connection,
        collection: &Collection,
    ) -> Result<Option<Bytes>, Error> {
        loop {
            let Some((response, splitter)) = &mut self.page else {
                let token = match &self.position {
                    Some(position) if position.r#continue.is_empty() => return Ok(None),
                    Some(position) => position.r#continue.as_str(),
                    None => "",
                };
                let limit = connection.limits().page_size.to_string();
                let request = Request::list(collection)?
                    .query("limit", &limit)
                    .query("continue", token);
                self.page = Some((connection.read(&request).await?, Splitter::default()));
                continue;
            };
            if let Some(object) = splitter.next() {
                return Ok(Some(with_type(object, &collection.resource.gvk)));
            }
            match response.chunk().await? {
                Some(chunk) => splitter.push(&chunk)?,
                None => {
                    self.position = Some(splitter.finish()?);
                    self.page = None;
                }
            }
        }
    }

    /// The version from which to watch, once the list has ended.
    pub fn resource_version(self) -> String {
        self.position.unwrap_or_default().resource_version
    }
}

/// The version at which a list would be made now.
pub(crate) async fn newest_version(
    connection: &Connection,
    collection: &Collection,
) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Page {
        metadata: ListMeta,
    }
    let collection = collection.clone().metadata_only();
    let page = connection
        .fetch(&Request::list(&collection)?.query("limit", "1"))
        .await?;
    Ok(serde_json::from_slice::<Page>(&page)?
        .metadata
        .resource_version)
}

/// In a list, objects of built-in kinds come without `apiVersion` and `kind`.
fn with_type(object: Bytes, gvk: &Gvk) -> Bytes {
    #[derive(Deserialize)]
    struct Typed {
        kind: Option<IgnoredAny>,
    }
    let untyped = match &object[..] {
        json if json.starts_with(br#"{"metadata":"#) => true,
        json if json.starts_with(br#"{"apiVersion":"#) || json.starts_with(br#"{"kind":"#) => false,
        json => serde_json::from_slice::<Typed>(json).is_ok_and(|typed| typed.kind.is_none()),
    };
    let Some(fields) = object
        .strip_prefix(b"{")
        .filter(|fields| untyped && fields.contains(&b':'))
    else {
        return object;
    };
    let head = format!(
        r#"{{"kind":{:?},"apiVersion":{:?},"#,
        gvk.kind,
        gvk.api_version()
    );
    [head.as_bytes(), fields].concat().into()
}

/// Cuts the items out of a list's JSON by counting brackets. It validates nothing: the items are
/// parsed by whoever takes them, and the rest by [`Self::finish`].
#[derive(Default)]
struct Splitter {
    unread: BytesMut,
    /// How much of `unread` has been counted. It may be one past the end, after a backslash.
    scanned: usize,
    depth: usize,
    in_string: bool,
    /// Whether the brackets at depth 2 are square. A list has no array but `items`.
    in_items: bool,
    /// The list without its items.
    envelope: Vec<u8>,
}

impl Splitter {
    fn push(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.unread.extend_from_slice(chunk);
        check_size(self.unread.len() + self.envelope.len())
    }

    fn next(&mut self) -> Option<Bytes> {
        loop {
            let rest = self.unread.get(self.scanned..)?;
            if self.in_string {
                let Some(offset) = memchr::memchr2(b'"', b'\\', rest) else {
                    self.scanned = self.unread.len();
                    return None;
                };
                self.in_string = rest[offset] == b'\\';
                self.scanned += offset + 1 + usize::from(self.in_string);
                continue;
            }
            let byte = *rest.first()?;
            self.scanned += 1;
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => {
                    self.depth += 1;
                    if self.depth == 2 && byte == b'[' {
                        self.in_items = true;
                        self.envelope
                            .extend_from_slice(&self.unread[..self.scanned]);
                        self.discard(self.scanned);
                    } else if self.depth == 3 && self.in_items {
                        self.discard(self.scanned - 1);
                    }
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    if self.depth == 2 && self.in_items {
                        return Some(
                            self.unread
                                .split_to(std::mem::take(&mut self.scanned))
                                .freeze(),
                        );
                    } else if self.depth == 1 && self.in_items {
                        self.in_items = false;
                        self.discard(self.scanned - 1);
                    }
                }
                _ => {}
            }
        }
    }

    fn discard(&mut self, bytes: usize) {
        self.unread.advance(bytes);
        self.scanned -= bytes;
    }

    /// Fails unless the page was whole and was a list, so that nothing else reads as an empty one.
    fn finish(&mut self) -> Result<ListMeta, Error> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
            #[serde(rename = "items")]
            _items: IgnoredAny,
        }
        if self.depth != 0 {
            return Err(Error::Malformed("the list was cut short".into()));
        }
        self.envelope.extend_from_slice(&self.unread);
        Ok(serde_json::from_slice::<Envelope>(&self.envelope)?.metadata)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The items and the `continue` token, which must not depend on where the pieces are cut.
    #[track_caller]
    fn check(json: &str, expected: Option<(&[&str], &str)>) {
        for piece in [1, 2, 3, 7, json.len()] {
            let mut splitter = Splitter::default();
            let mut items = Vec::new();
            for chunk in json.as_bytes().chunks(piece) {
                splitter.push(chunk).unwrap();
                items.extend(std::iter::from_fn(|| splitter.next()));
            }
            let items: Vec<&str> = items
                .iter()
                .map(|item| str::from_utf8(item).unwrap())
                .collect();
            let meta = splitter.finish().ok();
            assert_eq!(
                meta.as_ref()
                    .map(|meta| (&items[..], meta.r#continue.as_str())),
                expected
            );
        }
    }

    #[test]
    fn items_are_found_wherever_the_pieces_are_cut() {
        let (a, b) = (r#"{"a":"}]\"\\","b":[{}]}"#, r#"{"items":[1]}"#);
        check(
            &format!(r#"{{"metadata":{{"continue":"["}},"items":[{a}, {b}]}}"#),
            Some((&[a, b], "[")),
        );
        check(
            &format!("{{\"items\": [\n {a}\n ],\n \"metadata\": {{}}}}\n"),
            Some((&[a], "")),
        );
        check(r#"{"metadata":{},"items":[]}"#, Some((&[], "")));
        check(r#"{"metadata":{},"items":null}"#, Some((&[], "")));
    }

    #[test]
    fn nothing_but_a_whole_list_counts() {
        check(r#"{"metadata":{},"items":[{"a":1}"#, None);
        check(r#"{"kind":"Status","metadata":{}}"#, None);
        check("<html>Sign in]}</html>", None);
        check(" ", None);
    }

    #[test]
    fn items_get_their_type_unless_they_have_it() {
        let typed = |json: &'static str| with_type(json.into(), &Gvk::new("v1", "Pod"));
        assert_eq!(
            typed(r#"{"metadata":{}}"#),
            r#"{"kind":"Pod","apiVersion":"v1","metadata":{}}"#
        );
        assert_eq!(typed(r#"{"a":1,"kind":"X"}"#), r#"{"a":1,"kind":"X"}"#);
        assert_eq!(typed("{}"), "{}");
    }
}
