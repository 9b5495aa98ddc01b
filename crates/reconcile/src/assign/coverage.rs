//! Which clusters are Tiphys' to work on, and which are left to a stock controller.

use tiphys_argocd::ClusterSecret;

const BESIDE_STOCK: &str = "a stock controller is running: ";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// All but those paused with `skip-reconcile`, and every destination that does not resolve.
    #[default]
    Everything,
    /// Only the clusters handed over with `tiphys adopt`.
    AdoptedOnly,
    /// The same, until these pods of the stock controller have gone.
    BesideStock(Vec<String>),
}

impl Coverage {
    /// `stock_pods` names the stock controller's pods that are running.
    pub fn new(adopted_only: bool, stock_pods: &[String]) -> Self {
        match stock_pods {
            _ if adopted_only => Self::AdoptedOnly,
            [] => Self::Everything,
            pods => Self::BesideStock(pods.to_vec()),
        }
    }

    pub fn covers(&self, cluster: Option<&ClusterSecret>) -> bool {
        match (self, cluster) {
            (_, Some(cluster)) if cluster.is_adopted() => true,
            (Self::AdoptedOnly | Self::BesideStock(_), _) => false,
            (Self::Everything, cluster) => !cluster.is_some_and(ClusterSecret::skips_reconcile),
        }
    }

    /// Why some clusters are left out, if they are.
    pub fn standby_reason(&self) -> Option<String> {
        match self {
            Self::Everything => None,
            Self::AdoptedOnly => Some("started with --adopted-only".into()),
            Self::BesideStock(pods) => Some(format!("{BESIDE_STOCK}{}", pods.join(", "))),
        }
    }

    /// The pods that a replica stands aside for, from the reason on its Lease.
    pub fn stock_pods_in(standby_reason: &str) -> Option<&str> {
        standby_reason.strip_prefix(BESIDE_STOCK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_is_covered_by_stock_or_by_tiphys_but_never_both() {
        let both = [&[][..], &["stock-0".to_owned()]].map(|pods| Coverage::new(false, pods));
        let covered = |marks: &[&str]| {
            let mut cluster = ClusterSecret::local();
            let marks = marks.iter().map(|mark| (mark.to_string(), "true".into()));
            cluster.metadata.annotations.extend(marks);
            both.each_ref().map(|it| it.covers(Some(&cluster)))
        };
        let (skip, adopt) = ("argocd.argoproj.io/skip-reconcile", "tiphys/adopt");
        assert_eq!(covered(&[]), [true, false]);
        assert_eq!(covered(&[adopt]), [true, false]);
        assert_eq!(covered(&[skip]), [false, false]);
        assert_eq!(covered(&[skip, adopt]), [true, true]);
        assert_eq!(both.each_ref().map(|it| it.covers(None)), [true, false]);
    }
}
