//! The status page, in headless Chromium.
//!
//! With `TIPHYS_SCREENSHOTS=FOLDER` the test leaves pictures of the page there.

use base64::prelude::*;
use tiphys_sandbox::fleet::{Fleet, Replicas, Workload};
use tiphys_sandbox::*;

use crate::support::tiphys;

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";
const HOSTILE: &str = "<img src=x onerror=alert(1)>";

struct Browser {
    session: String,
    _driver: Process,
    _port: Port,
}

impl Browser {
    fn start(sandbox: &Sandbox) -> Result<Self> {
        let port = Port::reserve()?;
        let launch = sandbox
            .launch("chromedriver")
            .context("install chromium and chromium-driver")?;
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--window-size=1200,900",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let driver = launch
            .arg(format!("--port={}", port.number()))
            .ready_on(port.address())
            .start()?;
        let url = format!("http://{}/session", port.address());
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let created = post(&url, &json!({"capabilities": {"alwaysMatch": wanted}}))?;
        let session = format!(
            "{url}/{}",
            created["sessionId"].as_str().context("no session")?
        );
        Ok(Self {
            session,
            _driver: driver,
            _port: port,
        })
    }

    fn command(&self, path: &str, body: Value) -> Result<Value> {
        post(&format!("{}/{path}", self.session), &body)
    }

    fn run(&self, script: &str) -> Result<Value> {
        self.command("execute/sync", json!({"script": script, "args": []}))
    }

    fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.command("actions", json!({"actions": [keyboard]}))
            .map(drop)
    }

    fn wait_for_text(&self, id: &str, wanted: &str) -> Result<()> {
        wait_until(&format!("{wanted:?} in #{id}"), || {
            let text = self.run(&format!("return document.getElementById('{id}').innerText"))?;
            ensure!(
                text.as_str().is_some_and(|text| text.contains(wanted)),
                "it says {text}"
            );
            Ok(true)
        })
    }

    /// Returns the page's background colour.
    fn look(&self, scheme: &str) -> Result<Value> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.command(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setEmulatedMedia", "params": features}),
        )?;
        if let Some(folder) = std::env::var_os("TIPHYS_SCREENSHOTS") {
            let picture = http::get(&format!("{}/screenshot", self.session))?.json()?;
            let png = BASE64_STANDARD.decode(picture["value"].as_str().context("no picture")?)?;
            std::fs::write(
                std::path::Path::new(&folder).join(format!("page-{scheme}.png")),
                png,
            )?;
        }
        self.run("return getComputedStyle(document.body).backgroundColor")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = ::http::Request::delete(&self.session)
            .body(Vec::new())
            .map(http::send);
    }
}

fn post(url: &str, body: &Value) -> Result<Value> {
    let request = ::http::Request::post(url).body(body.to_string().into_bytes())?;
    Ok(http::send(request)?.json()?["value"].take())
}

#[test]
#[ignore = "needs Chromium and chromedriver, which .ci/run installs"]
fn the_page_draws_the_fleet_live_and_works_by_keyboard() -> Result<()> {
    let argo = Argo::on_shared_hub("page")?;
    let fleet = Fleet::manual(&argo, &[70, 14, 9, 6, 4])?;
    for (cluster, name) in fleet
        .clusters()
        .iter()
        .zip(["prod-eu", "prod-us", "staging", "edge", "tools"])
    {
        argo.secrets()
            .patch(cluster, &json!({"stringData": {"name": name}}))?;
    }
    let mut replicas = Replicas::start(argo.controller(&tiphys()), Workload::StatefulSet, 3)?;
    // The cluster of 70 is more than a replica's share, so this takes a split.
    let owners = fleet.wait_for_balance(&replicas, 39)?;
    assert!(owners.of_cluster("c0").len() > 1);

    let browser = Browser::start(argo.sandbox())?;
    browser.command("url", json!({"url": replicas[0].url()}))?;
    browser.wait_for_text("summary", "103 Applications in 5 clusters")?;
    browser.wait_for_text("attention", "has an owner and is being checked")?;
    assert!(
        browser
            .run("return document.querySelectorAll('.slice.split').length")?
            .as_u64()
            > Some(1)
    );

    browser.press("/c1-3")?;
    let owner = replicas
        .iter()
        .find(|it| owners.of("c1-3") == Some(it.user()))
        .context("no owner")?;
    browser.wait_for_text("results", owner.host_name())?;
    assert_ne!(browser.look("light")?, browser.look("dark")?);

    browser.command("refresh", json!({}))?;
    browser.wait_for_text("fleet", replicas[2].host_name())?;
    browser.press(&format!("{TAB}{ENTER}"))?;
    browser.wait_for_text("fleet", "Because")?;

    argo.secrets()
        .patch("c4", &json!({"stringData": {"name": HOSTILE}}))?;
    replicas.scale(1)?;
    browser.wait_for_text("moves", "its owner was leaving")?;
    browser.wait_for_text("fleet", HOSTILE)?;
    assert_eq!(
        browser.run("return [document.images.length, document.activeElement.tagName]")?,
        json!([0, "SUMMARY"])
    );
    assert_eq!(
        browser.command("se/log", json!({"type": "browser"}))?,
        json!([])
    );

    let drawn = browser.run(
        "const [slice] = latest.clusters[0].slices;
         const clusters = Array.from({length: 500}, (_, n) =>
           ({name: `c${n}`, applications: 20, slices: [{...slice, applications: 20, stale: +(n == 7)}]}));
         draw({...latest, clusters});
         return [document.querySelectorAll('.slice').length, document.querySelector('#attention li').innerText];",
    )?;
    assert_eq!(drawn, json!([500, "c7: 1 Application not being checked"]));

    replicas[0].kill();
    browser.wait_for_text("connection", "Out of date")?;

    let without = argo.controller(&tiphys()).arg("--no-status-page").start()?;
    assert_eq!(
        (
            without.get("/")?.status,
            without.get("/overview.json")?.status
        ),
        (404, 404)
    );
    Ok(())
}
