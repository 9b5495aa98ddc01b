//! The words that a sync stores, and how long they may be.

pub(crate) const MAX_RESULT_BYTES: usize = 4 << 10;
pub(crate) const MAX_OPERATION_BYTES: usize = 16 << 10;

pub(crate) fn shorten(mut message: String, max_bytes: usize) -> String {
    if message.len() > max_bytes {
        message.truncate(message.floor_char_boundary(max_bytes));
        message.push_str("...");
    }
    message
}

pub(crate) const WOULD_EMPTY: &str = "auto-sync will wipe out all resources";

/// By this beginning a stored operation shows that the next one is owed.
pub(crate) const SUPERSEDED: &str = "Superseded by ";

/// By these words a stored result shows that its prune is still owed.
pub(crate) const UNDISCOVERED: &str = "cannot be discovered, so the render may be incomplete";

pub(crate) fn undiscovered(api: &str) -> String {
    format!("the API {api} {UNDISCOVERED}. Mend it, or add it to resource.exclusions")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(shorten("ééé".into(), 3), "é...");
        assert_eq!(shorten("ééé".into(), 6), "ééé");
    }
}
