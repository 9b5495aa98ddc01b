//! Declaring types whose JSON is the same as that of Argo CD's Go types.

use serde::{Deserialize, Deserializer, Serializer};

/// Declares a struct that reads and writes JSON as Go does: a member that is absent or `null`
/// reads as the zero value, and unknown members are skipped. Fields come in groups:
///
/// - `always`: written even when empty.
/// - `omit_empty`: left out when it has its default value.
/// - `codes`: an `Option` of a [`code`] enum, where an unknown word reads as `None`.
/// - `rest`: takes the members that no other field does. See [`open`].
macro_rules! wire {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(always { $($(#[$a_meta:meta])* $a:ident: $a_type:ty,)* })?
            $(omit_empty { $($(#[$o_meta:meta])* $o:ident: $o_type:ty,)* })?
            $(codes { $($(#[$c_meta:meta])* $c:ident: $c_type:ty,)* })?
            $(rest { $r:ident: $r_type:ty })?
        }
    )*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name {
            $($(
                $(#[$a_meta])*
                #[serde(deserialize_with = "crate::wire::null_as_default")]
                pub $a: $a_type,
            )*)?
            $($(
                $(#[$o_meta])*
                #[serde(deserialize_with = "crate::wire::null_as_default")]
                #[serde(skip_serializing_if = "crate::wire::is_default")]
                pub $o: $o_type,
            )*)?
            $($(
                $(#[$c_meta])*
                #[serde(deserialize_with = "crate::wire::known_word")]
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $c: $c_type,
            )*)?
            $(
                #[serde(flatten)]
                pub $r: $r_type,
            )?
        }
    )*};
}

/// As [`wire`], for what users write and for the items of lists, which a patch replaces whole.
/// Unknown members are kept in `unknown`, so they are compared, copied and written back.
macro_rules! open {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(always { $($(#[$a_meta:meta])* $a:ident: $a_type:ty,)* })?
            $(omit_empty { $($(#[$o_meta:meta])* $o:ident: $o_type:ty,)* })?
            $(codes { $($(#[$c_meta:meta])* $c:ident: $c_type:ty,)* })?
        }
    )*) => {$(
        crate::wire::wire! {
            $(#[$meta])*
            pub struct $name {
                $(always { $($(#[$a_meta])* $a: $a_type,)* })?
                $(omit_empty { $($(#[$o_meta])* $o: $o_type,)* })?
                $(codes { $($(#[$c_meta])* $c: $c_type,)* })?
                rest { unknown: crate::Unknown }
            }
        }

        impl crate::unknown::Search for $name {
            fn search(&self, finder: &mut crate::unknown::Finder) {
                finder.note(&self.unknown);
                $($(finder.enter(stringify!($a), &self.$a);)*)?
                $($(finder.enter(stringify!($o), &self.$o);)*)?
            }
        }
    )*};
}

/// Declares an enum that is spelt as its variants are named, with `as_str`, `parse` and `Display`.
macro_rules! code {
    ($(
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident,)* }
    )*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        pub enum $name { $($(#[$variant_meta])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant),)* }
            }

            pub fn parse(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|code| code.as_str() == word)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    )*};
}

pub(crate) use {code, open, wire};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Go stores these words as plain strings, so an empty or unknown one must not fail the object.
pub(crate) fn known_word<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: serde::de::DeserializeOwned,
{
    let word: tiphys_object::Str = null_as_default(deserializer)?;
    let word = serde::de::value::StrDeserializer::<serde::de::value::Error>::new(&word);
    Ok(T::deserialize(word).ok())
}

/// For a word that the CRD requires even before it has a value.
pub(crate) fn word_or_empty<S, T>(word: &Option<T>, serializer: S) -> Result<S::Ok, S::Error>
where
    S: Serializer,
    T: serde::Serialize,
{
    match word {
        Some(word) => word.serialize(serializer),
        None => serializer.serialize_str(""),
    }
}
