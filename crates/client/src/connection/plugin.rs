//! Runs credential plugins, a few at a time.

use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use kube::config::ExecConfig;
use serde_json::json;
use tokio::sync::Semaphore;

const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// For the whole process. One run of `argocd-k8s-auth` takes as much memory as a small replica, and
/// every cluster wants one at the start.
static TURNS: Semaphore = Semaphore::const_new(4);
/// A plugin that takes longer goes on without its turn, so that a few that hang stop no other.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// What it prints.
pub(super) async fn run(plugin: &ExecConfig) -> Result<Vec<u8>, String> {
    in_turn(&TURNS, execute(plugin)).await
}

async fn in_turn<T>(turns: &Semaphore, work: impl Future<Output = T>) -> T {
    let turn = turns.acquire().await;
    let mut work = pin!(work);
    let early = tokio::time::timeout(LONGEST_TURN, &mut work).await;
    drop(turn);
    match early {
        Ok(outcome) => outcome,
        Err(_) => work.await,
    }
}

/// The plugin's standard error goes to ours, as under stock. Nothing it prints enters an error.
async fn execute(plugin: &ExecConfig) -> Result<Vec<u8>, String> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let mut info = json!({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": {"interactive": false}});
    if let Some(cluster) = &plugin.cluster {
        info["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin
        .env
        .iter()
        .flatten()
        .filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let child = tokio::process::Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| match (error.kind(), &plugin.install_hint) {
            (std::io::ErrorKind::NotFound, Some(hint)) => {
                format!("exec: executable {program} not found\n\n{hint}")
            }
            (std::io::ErrorKind::NotFound, None) => format!("exec: executable {program} not found"),
            _ => format!("exec: executable {program} did not start: {error}"),
        })?;
    let output = tokio::time::timeout(PLUGIN_TIMEOUT, child.wait_with_output())
        .await
        .map_err(|_| format!("exec: executable {program} did not finish in {PLUGIN_TIMEOUT:?}"))?
        .map_err(|error| format!("exec: executable {program} failed: {error}"))?;
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        code => Err(format!(
            "exec: executable {program} failed with exit code {}",
            code.unwrap_or(-1)
        )),
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn plugins_that_hang_hold_up_the_others_for_one_turn() {
        let (turns, began) = (Semaphore::new(2), Instant::now());
        let runs = [30, 30, 1, 1, 1].map(|seconds| {
            in_turn(&turns, async move {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                began.elapsed().as_secs()
            })
        });
        assert_eq!(join_all(runs).await, [30, 30, 6, 6, 7]);
    }

    #[tokio::test]
    async fn few_of_many_plugins_run_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let script = r#"cd "$0"; touch $$; sleep 0.1; ls | wc -l; rm $$"#;
        let plugin = json!({"command": "sh", "args": ["-c", script, folder.path()]});
        let plugin = serde_json::from_value(plugin).unwrap();
        let outputs = join_all((0..24).map(|_| run(&plugin))).await;
        let count = |it: Result<_, _>| {
            String::from_utf8(it.unwrap())
                .unwrap()
                .trim()
                .parse::<u8>()
                .unwrap()
        };
        let most = outputs.into_iter().map(count).max().unwrap();
        assert!((1..=4).contains(&most), "{most}");
    }
}
