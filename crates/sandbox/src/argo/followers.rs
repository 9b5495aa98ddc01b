//! Stock's controllers that act on the status of Applications.

use anyhow::Result;

use super::{Argo, component};
use crate::process::{Launch, Process};

impl Argo {
    /// It reads `argocd-notifications-cm` and `argocd-notifications-secret`.
    pub fn start_notifications_controller(&self) -> Result<Process> {
        self.follower("argocd-notifications")?
            .args(["--metrics-port=0", "--argocd-repo-server"])
            .arg(self.repo_server()?.address().to_string())
            .spawn()
    }

    /// With progressive syncs turned on.
    pub fn start_application_set_controller(&self) -> Result<Process> {
        let listeners =
            ["metrics", "probe", "webhook"].map(|it| format!("--{it}-addr=127.0.0.1:0"));
        self.follower("argocd-applicationset-controller")?
            .args(listeners)
            .args(["--enable-progressive-syncs", "--argocd-repo-server"])
            .arg(self.repo_server()?.address().to_string())
            .spawn()
    }

    fn follower(&self, name: &str) -> Result<Launch> {
        let argocd = self.sandbox().programs().argocd_on_loopback()?;
        Ok(component(self.sandbox(), name, argocd, self.redis()?)?
            .env("ARGOCD_BINARY_NAME", name)
            .env("KUBECONFIG", self.kubeconfig())
            .args(["--namespace", self.namespace()]))
    }
}
