//! Versions of Argo CD, and which of them Tiphys may work beside.

use std::fmt;
use std::str::FromStr;

use crate::Settings;

/// A minor version. Patches do not matter here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u32, pub u32);

impl Version {
    pub const OLDEST: Self = Self(2, 12);
    /// Here the defaults for tracking changed, and repositories left `argocd-cm`.
    pub const V3: Self = Self(3, 0);
    /// The version that Tiphys' verdicts are tested against.
    pub const TESTED: Self = Self(3, 4);
    /// The last version whose changes Tiphys follows.
    pub const NEWEST: Self = Self(3, 6);

    /// What a component says of itself. A build without a stamp says 99.99, which tells nothing.
    pub fn reported(text: &str) -> Option<Self> {
        text.parse()
            .ok()
            .filter(|Self(major, _)| (1..99).contains(major))
    }

    /// Why Tiphys must not work beside this version with these settings, each with the way out.
    /// Being newer is never a reason.
    pub fn hazards(self, settings: &Settings) -> Vec<String> {
        let mut hazards = Vec::new();
        if self >= Self::V3 {
            return hazards;
        }
        let oldest = Self::OLDEST;
        if self < oldest {
            hazards.push(format!("Argo CD {self} is older than {oldest}, the oldest that Tiphys works with: upgrade it first"));
        }
        if !settings.names_tracking_method {
            hazards.push(format!(
                "Argo CD {self} tracks objects by label unless told otherwise, and Tiphys by annotation, so it would \
                 find every Application out of sync: set application.resourceTrackingMethod to label in argocd-cm"
            ));
        }
        for key in &settings.repository_keys {
            hazards.push(format!("Argo CD {self} reads `{key}` from argocd-cm, and Tiphys does not: move its entries to Secrets"));
        }
        hazards
    }

    /// The warning about a version that came out after this release of Tiphys.
    pub fn novelty(self) -> Option<String> {
        let newest = Self::NEWEST;
        (self > newest).then(|| format!(
            "Argo CD {self} is newer than {newest}, the last that this Tiphys knows. An Application that uses a new \
             field is stopped with a condition, but new settings and annotations have no effect: upgrade Tiphys"
        ))
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text
            .trim_start_matches('v')
            .split(['.', '-', '+'])
            .map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self(major, minor)),
            _ => Err("expected a version such as 3.4.3"),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_refused_only_where_its_defaults_differ() {
        let check = |version: &str, keys: &[&str], expected: &[&str]| {
            let data = keys.iter().map(|key| (key.to_string(), "label".to_owned()));
            let settings = Settings::parse(&data.collect()).unwrap();
            let hazards = version.parse::<Version>().unwrap().hazards(&settings);
            assert_eq!(hazards.len(), expected.len(), "{hazards:?}");
            assert!(
                hazards
                    .iter()
                    .zip(expected)
                    .all(|(it, part)| it.contains(part)),
                "{hazards:?}"
            );
        };
        let tracking = "application.resourceTrackingMethod";
        check("3.4.3", &[], &[]);
        check("3.0.0", &["repositories"], &[]);
        check("2.12.3", &[tracking], &[]);
        check(
            "2.14.0",
            &["repositories"],
            &["tracks objects by label", "`repositories`"],
        );
        check("2.9.0", &[tracking], &["older than 2.12"]);
        check("3.10.0", &[], &[]);
    }

    #[test]
    fn a_later_version_gets_a_warning_and_an_unstamped_one_is_not_believed() {
        let warns = |text| Version::reported(text).map(|it| it.novelty().is_some());
        assert_eq!(warns("v3.6.0-rc1+abc"), Some(false));
        assert_eq!(warns("v3.10.0"), Some(true));
        assert_eq!(warns("v99.99.99+unknown"), None);
    }
}
