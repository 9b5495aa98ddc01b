//! The status page, in headless Chromium.
//!
//! With `TIPHYS_SCREENSHOTS=FOLDER` the test leaves pictures of the page there. `docs/page.png` is
//! `page-for-the-manual.png`.

use base64::prelude::*;
use tiphys_sandbox::fleet::{Fleet, Replicas, Workload};
use tiphys_sandbox::*;

use crate::incidents::Shop;
use crate::support::tiphys;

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
        self.picture(scheme)?;
        self.run("return getComputedStyle(document.body).backgroundColor")
    }

    /// Fails if the page is then wider than the window.
    fn resize(&self, width: u32, height: u32) -> Result<()> {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.command(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size}),
        )?;
        let excess = self
            .run("const it = document.documentElement; return it.scrollWidth - it.clientWidth")?;
        ensure!(
            excess == 0,
            "at {width} px the page is {excess} px too wide"
        );
        Ok(())
    }

    fn picture(&self, name: &str) -> Result<()> {
        if let Some(folder) = std::env::var_os("TIPHYS_SCREENSHOTS") {
            let picture = http::get(&format!("{}/screenshot", self.session))?.json()?;
            let png = BASE64_STANDARD.decode(picture["value"].as_str().context("no picture")?)?;
            std::fs::write(
                std::path::Path::new(&folder).join(format!("page-{name}.png")),
                png,
            )?;
        }
        Ok(())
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
fn the_page_leads_with_what_is_wrong_and_draws_the_fleet_live() -> Result<()> {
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
    browser.wait_for_text("attention", "Nothing needs attention")?;
    assert!(
        browser
            .run("return document.querySelectorAll('.slice.split').length")?
            .as_u64()
            > Some(1)
    );

    // Every result can be reached, and the address holds the view.
    browser.wait_for_text("pages", "Page 1 of 5")?;
    browser.run("document.querySelector('#pages a').click()")?;
    browser.wait_for_text("pages", "Page 2 of 5")?;
    browser.press("/c1-3")?;
    browser.wait_for_text("found", "1 Application found")?;
    assert_eq!(browser.run("return location.search")?, "?q=c1-3");
    let owner = replicas
        .iter()
        .find(|it| owners.of("c1-3") == Some(it.user()))
        .context("no owner")?;
    browser.wait_for_text("results", owner.host_name())?;
    assert_ne!(browser.look("light")?, browser.look("dark")?);

    browser.command("refresh", json!({}))?;
    browser.wait_for_text("fleet", replicas[2].host_name())?;
    browser.wait_for_text("found", "1 Application found")?;
    browser.run("document.querySelector('#fleet summary').focus()")?;
    browser.press(ENTER)?;
    browser.wait_for_text("fleet", "Placed here because")?;

    argo.secrets()
        .patch("c4", &json!({"stringData": {"name": HOSTILE}}))?;
    replicas.scale(2)?;
    browser.wait_for_text("moves", "its owner was leaving")?;
    replicas[1].kill();
    browser.wait_for_text(
        "attention",
        &format!("{} was lost", replicas[1].host_name()),
    )?;
    browser.wait_for_text("fleet", HOSTILE)?;
    assert_eq!(
        browser.run("return [document.images.length, document.activeElement.tagName]")?,
        json!([0, "SUMMARY"])
    );
    assert_eq!(
        browser.command("se/log", json!({"type": "browser"}))?,
        json!([])
    );

    check_incidents(&browser, &argo, &replicas[0])?;

    // While a new query is unanswered, the old results are gone.
    browser.run("get = () => new Promise(() => {})")?;
    browser.press("/x")?;
    assert_eq!(
        browser.run("return document.getElementById('results').innerText")?,
        ""
    );

    browser.command("refresh", json!({}))?;
    browser.wait_for_text("connection", "Live")?;
    replicas[0].kill();
    browser.wait_for_text("connection", "Out of date")?;

    let telling = argo
        .controller(&tiphys())
        .arg("--status-page-details")
        .start()?;
    browser.command("url", json!({"url": format!("{}/?q=lost", telling.url())}))?;
    browser.wait_for_text("results", "no-such-folder")?;

    let without = argo
        .controller(&tiphys())
        .host_name("without")
        .arg("--no-status-page")
        .start()?;
    assert_eq!(
        (
            without.get("/")?.status,
            without.get("/overview.json")?.status
        ),
        (404, 404)
    );
    Ok(())
}

#[test]
#[ignore = "needs Chromium and chromedriver, which .ci/run installs"]
fn five_hundred_broken_destinations_hide_no_other_problem() -> Result<()> {
    let argo = Argo::on_shared_hub("page-500")?;
    let shop = Shop::on(&argo)?;
    shop.add_uncheckable()?;
    for number in 1..498 {
        let destination = json!({"server": null, "name": format!("far-{number}")});
        shop.add(
            &format!("shop-{number}"),
            "any",
            json!({"destination": destination}),
        )?;
    }
    let replica = argo.controller(&tiphys()).start()?;
    let browser = Browser::start(argo.sandbox())?;
    browser.command("url", json!({"url": replica.url()}))?;
    browser.wait_for_text("summary", "501 Applications in 500 clusters")?;
    wait_until(
        "every destination to have an owner, and its own cause",
        || {
            let drawn = browser.run(
            "return ['.slice', '#clusters a', '#attention article', '#attention > article'].map((it) => document.querySelectorAll(it).length)",
        )?;
            ensure!(drawn == json!([500, 500, 500, 5]), "it has {drawn}");
            Ok(true)
        },
    )?;
    browser.wait_for_text("attention", "locked, 2 Applications")?;
    browser.wait_for_text("attention", "lost: its source cannot be rendered")?;
    browser.resize(390, 2600)?;
    browser.picture("500-clusters-narrow")?;
    browser.resize(1200, 1600)?;
    browser.picture("500-clusters")?;

    browser.press("/far-497")?;
    browser.wait_for_text("found", "1 Application found")?;
    browser.wait_for_text("results", "shop-497")
}

fn check_incidents(browser: &Browser, argo: &Argo, replica: &Controller) -> Result<()> {
    let shop = Shop::on(argo)?;
    shop.add_uncheckable()?;
    argo.secrets()
        .patch("c4", &json!({"stringData": {"name": "tools"}}))?;
    let paused =
        json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}}});
    argo.secrets().patch("c3", &paused)?;

    browser.command(
        "url",
        json!({"url": format!("{}/?state=blocked", replica.url())}),
    )?;
    browser.wait_for_text(
        "attention",
        "locked, 2 Applications: the cluster cannot be read",
    )?;
    browser.wait_for_text("attention", "not a registered cluster")?;
    browser.wait_for_text("attention", "lost: its source cannot be rendered")?;
    browser.wait_for_text("clusters", "edge paused")?;
    browser.wait_for_text("results", "locked-0")?;
    assert_eq!(
        browser.run("return [...document.querySelectorAll('#components dd')].filter((it) => / (active|lost)$/.test(it.textContent)).map((it) => it.className)")?,
        json!(["good", "bad"])
    );
    browser.look("light")?;
    browser.resize(1200, 1150)?;
    browser.picture("for-the-manual")?;

    let long_name = "w".repeat(150);
    shop.add(&long_name, "gone", json!({}))?;
    browser.wait_for_text("attention", "and 1 more: its source cannot be rendered")?;
    browser.wait_for_text("clusters", "unheard-of unregistered")?;
    browser.wait_for_text(
        "results",
        &format!("tiphys why {}/{long_name}", argo.namespace()),
    )?;
    browser.wait_for_text("results", "Sync Unknown")?;
    assert_eq!(
        browser.run("return document.body.textContent.includes('no-such-folder')")?,
        false
    );

    let selected = browser.run("getSelection().selectAllChildren(document.querySelector('#results article')); return String(getSelection())")?;
    let drawn_at = browser.run("return latest.at")?;
    shop.add("a-new-first", "gone", json!({}))?;
    browser.wait_for_text("results", "a-new-first")?;
    assert_ne!(browser.run("return latest.at")?, drawn_at);
    assert_eq!(
        browser.run("const text = String(getSelection()); getSelection().empty(); return text")?,
        selected
    );

    browser.resize(390, 2600)?;
    browser.picture("narrow")?;
    browser.resize(1200, 2000)?;
    browser.picture("incidents")
}
