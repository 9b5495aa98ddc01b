//! Patterns, schedules and cluster configs, with the stock binary as the oracle.
//!
//! argocd-server tells which sync windows select an Application and which are open, so one request
//! gives hundreds of verdicts. Source and destination rules show in the controller's conditions.
//! `TIPHYS_SEED` chooses other inputs.

use std::collections::BTreeSet;

use fastrand::Rng;
use tiphys_argocd::*;
use tiphys_object::Manifest;
use tiphys_sandbox::{
    Argo, Implementation, Lazy, Result, Value, ensure, json, wait_for, wait_until,
};

fn argo() -> Result<&'static Argo> {
    static ARGO: Lazy<Argo> = Lazy::new();
    ARGO.get_or_start(Argo::start)
}

fn rng() -> Rng {
    let seed = std::env::var("TIPHYS_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("TIPHYS_SEED={seed}");
    Rng::with_seed(seed)
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    rng.choice(choices).unwrap()
}

fn chain(rng: &mut Rng, most: usize, pieces: &[&str]) -> String {
    (0..rng.usize(1..=most))
        .map(|_| pick(rng, pieces))
        .collect()
}

fn create(argo: &Argo, kind: &str, name: &str, spec: Value) -> Result<Value> {
    let metadata = json!({"name": name, "namespace": argo.namespace()});
    (argo.api()).create(&json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}))
}

/// The `member` list of stock's answer about an Application with this destination namespace.
fn windows(argo: &Argo, project: &str, namespace: &str, member: &str) -> Result<Vec<Value>> {
    let (server, name) = (argo.server()?, argo.sandbox().unique("windows"));
    create(
        argo,
        "Application",
        &name,
        json!({"project": project, "destination": {"namespace": namespace}}),
    )?;
    let answer = wait_for("the server to have seen the project", || {
        match server.get(&format!("/api/v1/applications/{name}/syncwindows")) {
            Err(error) if !error.to_string().contains("invalid sync windows") => Err(error),
            verdict => Ok(Some(verdict)),
        }
    })??;
    Ok(answer[member].as_array().cloned().unwrap_or_default())
}

#[test]
fn globs_match_as_in_stock() -> Result<()> {
    const PIECES: &[&str] = &[
        "a",
        "b",
        "c",
        "-",
        ".",
        "*",
        "*",
        "*",
        "**",
        "?",
        "[ab]",
        "[!a]",
        "[a-b]",
        "[!b-c]",
        "{a,b}",
        "{ab,c*}",
        "{a,{b,cc}}",
        r"\*",
        ",",
        "}",
        "]",
        "!",
        "[",
        "[a-bc]",
    ];
    let (argo, mut rng) = (argo()?, rng());
    let patterns: BTreeSet<_> = (0..1500).map(|_| chain(&mut rng, 5, PIECES)).collect();
    let globs: Vec<_> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
    let window = |(index, pattern)| json!({"kind": "deny", "schedule": "* * * * *", "duration": format!("{index}s"), "namespaces": [pattern]});
    let all: Vec<_> = patterns.iter().enumerate().map(window).collect();
    create(argo, "AppProject", "globs", json!({"syncWindows": all}))?;

    let letters = ["a", "a", "a", "b", "b", "c", "-", ".", "*"];
    let texts: BTreeSet<_> = (0..50)
        .map(|_| chain(&mut rng, 5, &letters))
        .chain([String::new()])
        .collect();
    let (mut differences, mut matches) = (Vec::new(), 0);
    for text in &texts {
        let selected = windows(argo, "globs", text, "assignedWindows")?;
        let selected: BTreeSet<_> = selected.iter().map(|it| it["duration"].as_str()).collect();
        matches += selected.len();
        for (index, glob) in globs.iter().enumerate() {
            let stock = selected.contains(&Some(format!("{index}s").as_str()));
            if stock != glob.matches(text) {
                differences.push(format!("{} on {text:?}: stock says {stock}", glob.as_str()));
            }
        }
    }
    println!(
        "{} pairs, {matches} matches, {} differences",
        globs.len() * texts.len(),
        differences.len()
    );
    assert!(matches > 500);
    assert!(differences.is_empty(), "{differences:#?}");
    Ok(())
}

fn schedule(rng: &mut Rng) -> String {
    let fields: [&[&str]; 5] = [
        &[
            "*", "*/7", "0", "59", "10-20", "5/15", "0,30", "10-50/20", "?", "+3", "07",
        ],
        &["*", "*/5", "0", "23", "9-17", "22,2", "3/8", "*/1"],
        &[
            "*", "*", "?", "1", "28", "1-7", "*/2", "*/1", "10,20", "*,3",
        ],
        &["*", "*", "*", "1-6", "jul-DEC", "*/3", "2,Aug", "12"],
        &["*", "*", "?", "0", "6", "mon-fri", "SAT,sun", "*/2", "1/3"],
    ];
    let prefix = pick(
        rng,
        &[
            "",
            "",
            "",
            "",
            " ",
            "CRON_TZ=Asia/Kolkata ",
            "TZ=America/New_York ",
        ],
    );
    format!(
        "{prefix}{}",
        fields.map(|choices| pick(rng, choices)).join(" ")
    )
}

/// Whether a lone window is open, or `None` if it cannot be evaluated.
fn is_open(window: &Value, now: Time) -> Option<bool> {
    let project = serde_json::from_value(json!({"spec": {"syncWindows": [window]}})).unwrap();
    let verdict =
        Project::alone(project).permits_sync(&Application::default(), Trigger::Automated, now);
    verdict.ok().map(|permits| !permits)
}

#[test]
fn windows_open_as_in_stock() -> Result<()> {
    let (argo, mut rng) = (argo()?, rng());
    let zones = [
        "",
        "",
        "Europe/Berlin",
        "Pacific/Chatham",
        "America/Los_Angeles",
        "europe/berlin",
        "Mars",
    ];
    let window = |index| {
        // The microseconds tell windows apart in the answer.
        let minutes = 1 << rng.u32(0..19);
        let duration = format!("{}m{index}us", rng.u32(minutes..minutes * 2));
        let zone = pick(&mut rng, &zones);
        json!({"kind": "deny", "schedule": schedule(&mut rng), "duration": duration, "timeZone": zone, "namespaces": ["*"]})
    };
    let all: Vec<_> = (0..2000).map(window).collect();
    create(argo, "AppProject", "cron", json!({"syncWindows": all}))?;
    argo.server()?;
    let before = Time::now();
    let open = windows(argo, "cron", "x", "activeWindows")?;
    let minutes = (before.unix() - 1..=Time::now().unix() + 60).step_by(60);
    let open: BTreeSet<_> = open.iter().map(|it| it["duration"].as_str()).collect();
    assert!((500..1500).contains(&open.len()), "{} are open", open.len());
    for window in &all {
        // Stock read its clock at some moment during the request.
        let stock = Some(open.contains(&window["duration"].as_str()));
        let mut ours = minutes
            .clone()
            .map(|now| is_open(window, Time::from_unix(now)));
        assert!(
            ours.any(|ours| ours == stock),
            "{window} at {before}: stock says {stock:?}"
        );
    }
    Ok(())
}

#[test]
fn the_same_schedules_and_durations_are_malformed() -> Result<()> {
    let (argo, mut rng) = (argo()?, rng());
    let odd = [
        "7", "60", "0", "1-", "-1", "2-1", "*/0", "*-3", "1/2/3", "1-2-3", "L", "1#2", "1,,2",
        "jan", "sun", "", "* *", "1.5",
    ];
    for index in 0..50 {
        let mut fields = ["*"; 5];
        fields[rng.usize(..5)] = pick(&mut rng, &odd);
        let duration = pick(
            &mut rng,
            &[
                "1h", "1h", "1h", "1h", "1h", "1.5h", "-1h", "0", "60", "1d", "",
            ],
        );
        let window = json!({"kind": "deny", "schedule": fields.join(" "), "duration": duration, "namespaces": ["*"]});
        let project = format!("odd-{index}");
        create(
            argo,
            "AppProject",
            &project,
            json!({"syncWindows": [window]}),
        )?;
        let stock = windows(argo, &project, "x", "assignedWindows");
        assert_eq!(
            is_open(&window, Time::now()).is_some(),
            stock.is_ok(),
            "{window}"
        );
    }
    Ok(())
}

#[test]
fn sources_and_destinations_are_refused_as_in_stock() -> Result<()> {
    const URL_STARTS: &[&str] = &[
        "https://h.test/",
        "HTTPS://H.test/",
        "git@h.test:",
        "ssh://git@h.test/",
        "h.test/",
    ];
    let (argo, mut rng) = (Argo::start()?, rng());
    let url = |rng: &mut Rng, pieces| {
        format!(
            "{}{}{}",
            pick(rng, URL_STARTS),
            chain(rng, 3, pieces),
            pick(rng, &["", "", ".git", "/"])
        )
    };
    let signed =
        |rng: &mut Rng, pattern: &str| format!("{}{pattern}", pick(rng, &["", "", "", "!"]));
    for index in 0..80 {
        // Each Application fails one of the two checks for sure, so stock renders none of them.
        let (sources, destination, rules) = if index % 2 == 0 {
            let pattern = |_| {
                let url = url(&mut rng, &["a", "B", "/", "a*", "/*", "b**", "/**", "[ab]"]);
                let pattern = pick(
                    &mut rng,
                    &[&url, &url, &url, &url, "*", "**", "https://*/a"],
                );
                signed(&mut rng, pattern)
            };
            let rules = json!({"sourceRepos": (0..3).map(pattern).collect::<Vec<_>>()});
            let source = |_| json!({"repoURL": url(&mut rng, &["a", "b", "A", "/"]), "path": "."});
            (
                (0..25).map(source).collect(),
                json!({"name": "absent"}),
                rules,
            )
        } else {
            let entry = |_| {
                let parts: [&[&str]; 3] = [
                    &["", "*", "https://k*", "x"],
                    &["", "", "in-*", "x"],
                    &["*", "a*", "b", "{a,b}"],
                ];
                let [server, name, namespace] = parts.map(|choices| {
                    let pattern = pick(&mut rng, choices);
                    signed(&mut rng, pattern)
                });
                json!({"server": server, "name": name, "namespace": namespace})
            };
            let rules = json!({"destinations": (0..2).map(entry).collect::<Vec<_>>()});
            let destination =
                json!({"name": LOCAL_NAME, "namespace": pick(&mut rng, &["a", "ab", "b", ""])});
            (
                vec![json!({"repoURL": "file:///refused", "path": "."})],
                destination,
                rules,
            )
        };
        let name = format!("rules-{index}");
        create(&argo, "AppProject", &name, rules)?;
        create(
            &argo,
            "Application",
            &name,
            json!({"project": name, "sources": sources, "destination": destination}),
        )?;
    }
    let _stock = argo.controller(&Implementation::Stock).start()?;
    argo.wait_all("conditions", |app| app["status"]["conditions"].is_array())?;

    let stored: Vec<AppProject> = serde_json::from_value(json!(argo.projects().list()?))?;
    let clusters = Clusters::new([], true);
    let projects = Projects::new(
        &stored,
        &Settings::default(),
        &clusters,
        &Repositories::default(),
    );
    for app in serde_json::from_value::<Vec<Application>>(json!(argo.applications().list()?))? {
        let ours = validate(&app, &projects, &clusters, argo.namespace()).unwrap_err();
        let [ours, stock] = [&ours, &app.status.conditions]
            .map(|all| BTreeSet::from_iter(all.iter().map(|it| &it.message)));
        let differences: Vec<_> = ours.symmetric_difference(&stock).collect();
        let rules = json!(projects.get(&app.spec.project).unwrap().spec);
        assert!(differences.is_empty(), "{rules}: {differences:#?}");
    }
    Ok(())
}

#[test]
fn the_same_cluster_configs_are_readable() -> Result<()> {
    let argo = argo()?;
    let configs = [
        "{\r\n\t\"TLSClientConfig\": {\"SERVERNAME\": \"a\"}\r\n}\n",
        r#"{"tlsClientConfig": {"serverName": "a", "serverName": "\u0062"}, "unknown": 1e9}"#,
        r#"{"tlsClientConfig": null, "bearerToken": null}"#,
        r#"{"tlsClientConfig": {"caData": "YW\nJj", "certData": ""}}"#,
        r#"{"tlsClientConfig": {"caData": "YWI"}}"#,
        r#"{"tlsClientConfig": {"caData": "YW Jj"}}"#,
        r#"{"tlsClientConfig": {"insecure": "true"}}"#,
        r#"{"bearerToken": 1}"#,
        r#"{"bearerToken": "a",}"#,
        "\u{feff}{}",
        "bearerToken: a",
        "null",
        " ",
    ];
    let mut ours = Vec::new();
    for (index, config) in configs.iter().enumerate() {
        let server = format!("https://{}/{index}", argo.nowhere());
        let mut secret = argo.cluster_secret(&format!("config-{index}"), &server, "");
        secret["stringData"]["config"] = json!(config);
        let stored = serde_json::from_value(argo.api().create(&secret)?)?;
        ours.extend(ClusterSecret::parse(&stored).map(|it| (it.server, it.config.tls.server_name)));
    }
    let ours = BTreeSet::from_iter(ours);
    assert_eq!(ours.len(), 5);
    wait_until("stock lists the same clusters", || {
        let listed = argo.server()?.get("/api/v1/clusters")?;
        let text = |it: &Value, path: &[&str]| it.str_at(path).to_owned();
        let stock = listed
            .list_at(&["items"])
            .iter()
            .filter(|it| it["server"] != LOCAL_SERVER);
        let stock = stock.map(|it| {
            (
                text(it, &["server"]),
                text(it, &["config", "tlsClientConfig", "serverName"]),
            )
        });
        let stock = BTreeSet::from_iter(stock);
        ensure!(stock == ours, "stock has {stock:?}, and we have {ours:?}");
        Ok(true)
    })
}
