//! `cargo demo`: three replicas deploy a shop to six clusters, one of them is killed, and a broken
//! Application is explained.

mod board;
mod shop;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tiphys_sandbox::fleet::{History, Owners, Replicas, Workload};
use tiphys_sandbox::kubelet::Kubelet;
use tiphys_sandbox::{Argo, Cluster, GitRepo, Implementation, Sandbox, wait_for};

use self::board::{Board, legend, styled};
use self::shop::SERVICES;
use crate::build::Binary;
use crate::progress::{Step, step};

const CLUSTERS: [&str; 6] = ["dev", "staging", "prod-eu", "prod-us", "prod-asia", "edge"];
const APPLICATIONS: usize = CLUSTERS.len() * SERVICES.len();
const REPLICAS: usize = 3;
const BROKEN: &str = "prod-eu-checkout";

/// Deploys Applications with three replicas, kills one, pushes a commit, explains a mistake, and stays up to be explored.
#[derive(clap::Args)]
pub struct Demo {
    /// Exit at the end instead of staying up. The exit code is 0 only if every step succeeded.
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    binary: Binary,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        let tiphys = self.binary.find_or_build("dev")?;
        eprintln!(
            "\n{}\n",
            styled("Tiphys, on a real Kubernetes API beside stock Argo CD").bold()
        );
        let sandbox = Sandbox::new()?;
        let mut stage = Stage::set(&sandbox, &tiphys)?;

        stage.deploy()?;
        let killed = stage.kill_a_replica()?;
        stage.push_a_commit()?;
        stage.explain_a_mistake(&tiphys)?;
        if self.once {
            return Ok(());
        }
        step(
            &format!("Start replica {killed} again; it takes its share by itself"),
            || stage.replicas.replace(killed),
        )?;
        stage.print_invitation(&tiphys)?;
        loop {
            std::thread::park();
        }
    }
}

struct Stage {
    replicas: Replicas,
    _kubelet: Kubelet,
    workloads: Cluster,
    argo: Argo,
    repo: GitRepo,
    revision: String,
}

impl Stage {
    fn set(sandbox: &Sandbox, tiphys: &Path) -> Result<Self> {
        let (hub, workloads) = step("Start etcd and two Kubernetes API servers", || {
            let workloads = Cluster::start(sandbox)?;
            workloads.controller_manager()?;
            Ok((Cluster::start(sandbox)?, workloads))
        })?;
        let argo = step(
            "Start stock Argo CD without its controller: argocd-server, repo-server, Redis",
            || {
                let argo = Argo::install(&hub, "argocd")?;
                argo.server()?;
                Ok(argo)
            },
        )?;
        let repo = GitRepo::new(sandbox)?;
        let revision = shop::release(&repo, "1.0")?;
        step(
            &format!(
                "Register {} clusters and {APPLICATIONS} Applications",
                CLUSTERS.len()
            ),
            || {
                for cluster in CLUSTERS {
                    let server = argo.add_cluster(cluster, &workloads, &[cluster])?.server;
                    for (service, _) in SERVICES {
                        let name = application_name(cluster, service);
                        argo.application(&name, &repo, service, &server, cluster)
                            .automated()
                            .create()?;
                    }
                }
                Ok(())
            },
        )?;
        let replicas = step(
            &format!("Start {REPLICAS} replicas of `tiphys controller`"),
            || {
                let controller = argo.controller(&Implementation::Tiphys(tiphys.to_owned()));
                Replicas::start(controller, Workload::StatefulSet, REPLICAS)
            },
        )?;
        Ok(Self {
            replicas,
            _kubelet: Kubelet::start(workloads.api()),
            workloads,
            argo,
            repo,
            revision,
        })
    }

    fn deploy(&self) -> Result<()> {
        let what = format!("{APPLICATIONS} plain, Kustomize and Helm Applications");
        let step = Step::begin(&format!("Deploying {what}"));
        self.follow(
            &step,
            "every Application to be Synced",
            Board::is_all_synced,
        )?;
        // Replicas that joined last may have taken over Applications with nothing left to write.
        let board = self.follow(&step, "each replica to have its share", |board| {
            let is_even = self
                .replicas
                .iter()
                .all(|replica| board.owned_by(replica).len() == APPLICATIONS / REPLICAS);
            if !is_even {
                let _ = Owners::census(&self.argo, &application_names());
            }
            is_even && board.is_all_synced()
        })?;
        self.check_images("1.0")?;
        step.end(&format!("Deploy {what} to {} clusters", CLUSTERS.len()));
        eprintln!("\n{}\n\n{}", board.draw(), legend());
        eprintln!(
            "    {}\n",
            styled("Owners are read from the API server's audit log.").dim()
        );
        Ok(())
    }

    /// Returns the number of the replica that it killed.
    fn kill_a_replica(&self) -> Result<usize> {
        let board = self.board()?;
        let loads = self
            .replicas
            .iter()
            .map(|replica| board.owned_by(replica))
            .enumerate();
        let (index, orphans) = loads
            .max_by_key(|(_, owned)| owned.len())
            .context("there is no replica")?;
        let victim = &self.replicas[index];

        let step = Step::begin(&format!(
            "Killed replica {index}. The others evict it after 10 s of silence"
        ));
        victim.kill();
        let killed_at = Timestamp::now();
        orphans
            .iter()
            .try_for_each(|name| self.argo.request_refresh(name))?;
        let board = self.follow(&step, "the takeover", |board| {
            board.is_all_synced() && board.owned_by(victim).is_empty()
        })?;
        let waits = History::read(&self.argo, killed_at)?.waits();
        let last_answer = waits
            .iter()
            .filter_map(|wait| wait.answered)
            .max()
            .context("nobody took over")?;
        let took = format!(
            "{:.1} s",
            last_answer.duration_since(killed_at).as_secs_f64()
        );
        step.end(&format!(
            "kill -9 replica {index}: the others took over its {} Applications in {}",
            orphans.len(),
            styled(took).bold()
        ));
        eprintln!("\n{}\n", board.draw());
        Ok(index)
    }

    fn push_a_commit(&mut self) -> Result<()> {
        self.revision = shop::release(&self.repo, "1.1")?;
        let commit = &self.revision[..7];
        let step = Step::begin(&format!(
            "Pushed commit {commit}, which releases version 1.1"
        ));
        // As Git's webhook would.
        application_names()
            .iter()
            .try_for_each(|name| self.argo.request_refresh(name))?;
        let board = self.follow(&step, "the commit to be deployed", Board::is_all_synced)?;
        self.check_images("1.1")?;
        step.end(&format!(
            "Push commit {commit}: all {APPLICATIONS} Deployments have version 1.1"
        ));
        eprintln!("\n{}\n", board.draw());
        Ok(())
    }

    fn explain_a_mistake(&self, tiphys: &Path) -> Result<()> {
        let answer = step(
            &format!(
                "Add {BROKEN}, whose path has a typing mistake, and ask `tiphys why {BROKEN}`"
            ),
            || {
                let app = self
                    .argo
                    .application(BROKEN, &self.repo, "chekcout", "", "prod-eu");
                app.by_name("prod-eu").automated().create()?;
                let why = self
                    .argo
                    .sandbox()
                    .launch(std::path::absolute(tiphys)?)?
                    .env("KUBECONFIG", self.argo.kubeconfig())
                    .args(["why", BROKEN]);
                wait_for("the cause to be named", || {
                    let answer = why.run()?;
                    ensure!(
                        answer.code == Some(1) && answer.stdout.contains("chekcout"),
                        "{}{}",
                        answer.stdout,
                        answer.stderr
                    );
                    Ok(Some(answer.stdout))
                })
            },
        )?;
        eprintln!();
        answer.lines().for_each(|line| eprintln!("    {line}"));
        eprintln!();
        Ok(())
    }

    fn board(&self) -> Result<Board<'_>> {
        Board::read(&self.argo, &self.replicas, &self.revision)
    }

    /// Shows the board until it meets `condition`.
    fn follow<'a>(
        &'a self,
        step: &Step,
        what: &str,
        condition: impl Fn(&Board<'a>) -> bool,
    ) -> Result<Board<'a>> {
        wait_for(what, || {
            let board = self.board()?;
            step.show(&format!("\n{}", board.draw()));
            ensure!(
                condition(&board),
                "this is how things stand:\n{}",
                board.draw()
            );
            Ok(Some(board))
        })
    }

    /// Asks the clusters themselves, so that the demo does not take the controller's word.
    fn check_images(&self, version: &str) -> Result<()> {
        for cluster in CLUSTERS {
            for (service, _) in SERVICES {
                let deployment = self
                    .workloads
                    .api()
                    .objects("apps/v1", "Deployment", cluster)
                    .get(service)?;
                let image = &deployment["spec"]["template"]["spec"]["containers"][0]["image"];
                ensure!(
                    *image == *shop::image(service, version),
                    "{service} in {cluster} has the image {image}"
                );
            }
        }
        Ok(())
    }

    fn print_invitation(&self, tiphys: &Path) -> Result<()> {
        let (sandbox, server) = (self.argo.sandbox(), self.argo.server()?);
        let folders = [tiphys.to_owned(), sandbox.programs().path("argocd")?];
        let path = std::env::join_paths(folders.iter().filter_map(|program| program.parent()))?;
        let variables = [
            ("KUBECONFIG", self.argo.kubeconfig().display().to_string()),
            (
                "WORKLOADS",
                self.workloads.kubeconfig().display().to_string(),
            ),
            ("REPO", self.repo.folder().display().to_string()),
            ("ARGOCD_SERVER", server.address().to_string()),
            ("ARGOCD_AUTH_TOKEN", server.token().to_owned()),
            ("ARGOCD_OPTS", "--plaintext".to_owned()),
        ];
        let exports: String = variables
            .iter()
            .map(|(name, value)| format!("export {name}={}\n", quote(value)))
            .collect();
        let script = sandbox.folder().join("env.sh");
        std::fs::write(
            &script,
            format!(
                "{exports}export PATH={}:\"$PATH\"\n",
                quote(&path.to_string_lossy())
            ),
        )?;

        println!(
            "\nThe status page: {}/\n\nIn another terminal:\n",
            self.replicas[0].url()
        );
        println!("    . {}", quote(&script.to_string_lossy()));
        for (command, comment) in [
            ("tiphys status --watch", "what is wrong, and who owns what"),
            (
                "tiphys why prod-eu-cart",
                "whether it is deployed, and who owns it",
            ),
            ("tiphys top", "where time and memory go"),
            ("argocd app list", "the stock CLI, through the stock server"),
            ("kubectl get applications,leases", "the hub"),
            (
                "kubectl --kubeconfig \"$WORKLOADS\" get pods -A",
                "each cluster is a namespace there",
            ),
            ("git -C \"$REPO\" log --stat", "commit to it, then refresh"),
            (
                &format!("kill -STOP {}", self.replicas[1].pid()),
                "freeze replica 1; -CONT wakes it",
            ),
        ] {
            println!(
                "    {command:<47} {}",
                console::style(format!("# {comment}")).dim()
            );
        }
        println!("\nCtrl-C stops everything and removes its files.");
        Ok(())
    }
}

fn application_name(cluster: &str, service: &str) -> String {
    format!("{cluster}-{service}")
}

fn application_names() -> Vec<String> {
    CLUSTERS
        .iter()
        .flat_map(|cluster| SERVICES.map(|(service, _)| application_name(cluster, service)))
        .collect()
}

/// `text` as one word of a POSIX shell.
fn quote(text: &str) -> String {
    if text
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "/._-:".contains(letter))
    {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
