use clap::Parser;
use serde_json::Value;

use super::*;
use crate::install::fixtures::{app, fleet, install};
use crate::output::uncoloured;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    flags: Flags,
}

fn plan(objects: Vec<Value>, line: &str) -> String {
    let flags = Line::parse_from(line.split(' ')).flags;
    let install = install(objects);
    let printed = Scenario::new(&install, &flags.what_if).and_then(|scenario| match flags.pins {
        true => Ok(Pins::new(&scenario, "argocd")?.to_string()),
        false => Ok(uncoloured(Report::new(&scenario))),
    });
    printed.unwrap_or_else(|error| error.to_string())
}

#[test]
fn every_method_is_shown_beside_today() {
    let printed = plan(fleet(3, &[("a", 10), ("b", 50), ("c", 500)]), "plan");
    let expected = "\
Today: 560 Applications in 4 clusters on 3 replicas, by round-robin (computed).

METHOD               BUSIEST/MEAN   APPLICATIONS BY SHARD   MOVES FROM TODAY
today                2.68           500 10 50
balanced             1.01           188 186 186             312 in 1 cluster
legacy               2.68           0 60 500                550 in 2 clusters
round-robin          2.68           500 10 50               none
consistent-hashing   2.73           0 510 50                500 in 1 cluster

CLUSTER      APPLICATIONS   PIN   TODAY   BALANCED   LEGACY   ROUND-ROBIN   CONSISTENT-HASHING
a            10             -     1       1          1        1             1
b            50             -     2       2          1        2             2
c            500            -     0       0,1,2      2        0             1
in-cluster   0              -     -       -          0        0             1
";
    assert_eq!(printed, expected);
}

#[test]
fn a_cluster_added_mid_list_moves_others_under_round_robin_but_not_under_balanced() {
    let sizes = [("0", 5), ("x", 5), ("y", 5), ("z", 5)];
    let moved = |method| {
        let line = format!("plan --add-cluster new=5 --method {method}");
        let printed = plan(fleet(2, &sizes), &line);
        let row = printed.lines().find(|row| row.starts_with(method)).unwrap();
        row.rsplit("   ").next().unwrap().trim().to_owned()
    };
    assert_eq!(
        [moved("round-robin"), moved("balanced")],
        ["15 in 3 clusters", "none"]
    );
}

#[test]
fn pins_move_only_what_balance_needs() {
    let sizes = [("a", 40), ("b", 10), ("c", 30), ("d", 10), ("e", 10)];
    let expected = r#"# 1 pin for 2 replicas under round-robin. Busiest over mean: 1.60 without, 1.00 with.
# Applications that move: 30 in 1 cluster.
kubectl -n argocd patch secret c -p '{"stringData":{"shard":"0"}}'
"#;
    assert_eq!(plan(fleet(2, &sizes), "plan --pins"), expected);
}

#[test]
fn a_password_in_a_url_is_not_printed() {
    let printed = plan(vec![app("web", "me:hunter2@host")], "plan --replicas 2");
    assert!(
        printed.contains("https://host") && !printed.contains("hunter2"),
        "{printed}"
    );
}

#[test]
fn what_cannot_be_known_is_refused_with_the_next_step() {
    let only_apps = || vec![app("web", "a")];
    assert!(plan(only_apps(), "plan").ends_with("give the number of replicas with --replicas"));
    assert!(plan(only_apps(), "plan --replicas 2 --method legacy").contains("cluster Secrets"));
    assert!(plan(fleet(2, &[("a", 1)]), "plan --remove-cluster b").contains("no cluster b"));
}
