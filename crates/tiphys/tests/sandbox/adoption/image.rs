//! The real Dockerfile, built by buildah on stand-ins for its public base images, and run as a
//! kubelet would run it. The stand-in for cargo hands over the binary of this test run.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tiphys_object::Manifest;
use tiphys_sandbox::*;

use super::release::{stand_in, toolchain};
use super::site::Site;
use super::{NAME, ROOT, grant, rendered_installs};

const BINARY: &str = env!("CARGO_BIN_EXE_tiphys");

struct Builder {
    sandbox: Sandbox,
    storage: PathBuf,
}

impl Builder {
    fn launch(&self) -> Result<Launch> {
        let folder = |name| self.storage.join(name).display().to_string();
        let buildah = self.sandbox.launch("buildah")?;
        let buildah = buildah
            .env("BUILDAH_ISOLATION", "chroot")
            .arg("--storage-driver=vfs");
        Ok(buildah.args(["--root", &folder("root"), "--runroot", &folder("run")]))
    }

    fn run(&self, args: &[&str]) -> Result<String> {
        Ok(self
            .launch()?
            .args(args)
            .run()?
            .success()?
            .trim()
            .to_owned())
    }

    /// An image of these programs of this machine in /usr/bin, and of whatever `fill` adds.
    fn base(
        &self,
        name: &str,
        programs: &[&str],
        config: &[&str],
        fill: impl Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        let container = self.run(&["from", "scratch"])?;
        let root = PathBuf::from(self.run(&["mount", &container])?);
        for folder in ["usr/bin", "usr/local/bin", "tmp", "home/argocd"] {
            std::fs::create_dir_all(root.join(folder))?;
        }
        symlink("usr/bin", root.join("bin"))?;
        for program in programs {
            let path = self.sandbox.programs().path(program)?;
            std::fs::copy(&path, root.join("usr/bin").join(program))?;
            self.add_libraries(&path, &root)?;
        }
        fill(&root)?;
        let path = "--env=PATH=/usr/local/bin:/usr/bin";
        self.run(&[&["config", path], config, &[&container]].concat())?;
        self.run(&["commit", "--quiet", "--rm", &container, name])
            .map(drop)
    }

    fn add_libraries(&self, program: &Path, root: &Path) -> Result<()> {
        let listed = self.sandbox.launch("ldd")?.arg(program).run()?.stdout;
        for library in listed.split_whitespace().filter(|it| it.starts_with('/')) {
            let copy = root.join(&library[1..]);
            std::fs::create_dir_all(copy.parent().context("no folder")?)?;
            std::fs::copy(library, copy)?;
        }
        Ok(())
    }

    fn build(&self, tag: &str, more: &[&str]) -> Result<()> {
        let file = format!("--file={ROOT}/deploy/Dockerfile");
        let ignore = format!("--ignorefile={ROOT}/deploy/Dockerfile.dockerignore");
        let base = "--build-arg=ARGOCD_IMAGE=localhost/argocd";
        self.run(
            &[
                &["build", "--pull-never", &file, &ignore, base, "--tag", tag],
                more,
                &[ROOT],
            ]
            .concat(),
        )
        .map(drop)
    }
}

/// The controller's container of the first rendered install, or else one with its usual arguments.
fn container() -> Result<Value> {
    if std::env::var_os("TIPHYS_TEST_INSTALLS").is_some() {
        let (_, objects) = rendered_installs()?.remove(0);
        let workload = objects
            .iter()
            .find(|it| it.group() == "apps" && it.name().ends_with(NAME));
        return Ok(
            workload.context("no controller")?["spec"]["template"]["spec"]["containers"][0].clone(),
        );
    }
    let parameter = |name, key| json!({"name": name, "valueFrom": {"configMapKeyRef": {"name": "argocd-cmd-params-cm", "key": key}}});
    Ok(json!({
        "args": [format!("/usr/local/bin/{NAME}"), "--metrics-port=8082"],
        "env": [
            parameter("REDIS_SERVER", "redis.server"),
            parameter("ARGOCD_APPLICATION_CONTROLLER_REPO_SERVER", "repo.server"),
            {"name": "REDIS_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "argocd-redis", "key": "auth"}}},
        ],
    }))
}

#[test]
#[ignore = "needs root, buildah and tini"]
fn the_image_builds_and_serves_as_user_999() -> Result<()> {
    let site = Site::new()?;
    let (argo, sandbox) = (&site.argo, site.argo.sandbox());
    let builder = Builder {
        sandbox: sandbox.clone(),
        storage: sandbox.new_folder("storage")?,
    };
    let config = [
        r#"--entrypoint=["/usr/bin/tini", "--"]"#,
        "--user=999",
        "--workingdir=/home/argocd",
    ];
    builder.base("argocd", &["sh", "ln", "tini"], &config, |root| {
        let bin = root.join("usr/local/bin");
        std::fs::copy(sandbox.programs().path("argocd")?, bin.join("argocd"))?;
        symlink("/usr/local/bin/argocd", bin.join(NAME))?;
        builder.add_libraries(Path::new(BINARY), root)
    })?;
    let tools = [
        "sh", "bash", "env", "realpath", "dirname", "uname", "grep", "sort", "tail", "mkdir", "cp",
        "ln",
    ];
    builder.base("rust", &tools, &[], |root| {
        std::fs::copy(BINARY, root.join("prebuilt"))?;
        toolchain(&root.join("usr/bin"), "/prebuilt")
    })?;
    builder.base("micromamba", &[], &[], |root| {
        toolchain(&root.join("usr/bin"), "")?;
        stand_in(&root.join("usr/bin"), "cargo", "exit 1")
    })?;

    builder.build(
        "from-source",
        &[
            "--build-arg=RUST_IMAGE=localhost/rust",
            "--build-arg=MICROMAMBA_IMAGE=localhost/micromamba",
        ],
    )?;
    // As a release does it. The other bases are not to be had, so they must not be needed.
    let prebuilt = sandbox.new_folder("prebuilt")?;
    std::fs::copy(BINARY, prebuilt.join("tiphys"))?;
    builder.build(
        "from-binary",
        &[&format!("--build-context=build={}", prebuilt.display())],
    )?;
    let inspect = |image| -> Result<Value> {
        Ok(builder
            .run(&["inspect", "--type=image", image])?
            .parse::<Value>()?["OCIv1"]["config"]
            .take())
    };
    let image = inspect("from-source")?;
    assert_eq!(image, inspect("from-binary")?);

    // What the kubelet mounts and sets, so that the hub is reached as from a pod.
    let account = sandbox.new_folder("account")?;
    let token = argo.hub().service_account_token("argocd", NAME)?;
    grant(
        argo,
        NAME,
        "Role",
        &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
    )?;
    for (name, text) in [
        ("token", token),
        ("ca.crt", sandbox.authority()),
        ("namespace", "argocd".into()),
    ] {
        std::fs::write(account.join(name), text)?;
    }
    let (spec, port) = (container()?, Port::reserve()?);
    let mut pod = builder.launch()?.args([
        "run".into(),
        format!(
            "--volume={}:/var/run/secrets/kubernetes.io/serviceaccount:ro",
            account.display()
        ),
        format!("--env=HOSTNAME={NAME}-0"),
        "--env=TIPHYS_METRICS_ADDRESS=127.0.0.1".into(),
        "--env=KUBERNETES_SERVICE_HOST=127.0.0.1".into(),
        format!(
            "--env=KUBERNETES_SERVICE_PORT={}",
            argo.hub().address().port()
        ),
    ]);
    for variable in spec.list_at(&["env"]) {
        let name = variable.str_at(&["name"]);
        pod = pod.args(
            site.value_of(variable)?
                .map(|value| format!("--env={name}={value}")),
        );
    }
    let words = image
        .list_at(&["Entrypoint"])
        .iter()
        .chain(spec.list_at(&["args"]));
    let words = words
        .filter_map(Value::as_str)
        .map(|it| it.replace("8082", &port.number().to_string()));
    let container = builder.run(&[
        "from",
        "--pull-never",
        "--ulimit=nofile=1024:4096",
        "from-source",
    ])?;
    let pod = pod
        .args([&container, "--"])
        .args(words)
        .ready_on(port.address())
        .start()?;
    site.deploy("from the image")?;

    let tini = descendants(pod.pid())
        .into_iter()
        .find(|pid| status(*pid, "Name") == "tini")
        .context("no tini")?;
    let [controller] = descendants(tini)[..] else {
        bail!("tini does not have one child");
    };
    assert!(status(controller, "Uid").starts_with("999\t999"));
    let limits = std::fs::read_to_string(format!("/proc/{controller}/limits"))?;
    let limits = Vec::from_iter(limits.split_whitespace()).join(" ");
    assert!(limits.contains("Max open files 4096 4096"), "{limits}");
    sandbox
        .launch("sh")?
        .args(["-c", &format!("kill -TERM {tini}")])
        .run()?
        .success()?;
    assert_eq!(pod.wait_exit()?.code(), Some(0), "{}", pod.log());
    assert!(
        pod.log().contains("handing everything over") && !pod.log().contains(r#""level":"error""#),
        "{}",
        pod.log()
    );
    Ok(())
}

fn status(pid: u32, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(":\t"));
    value.unwrap_or_default().to_owned()
}

fn descendants(parent: u32) -> Vec<u32> {
    let entries = Path::new("/proc")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let children = pids.filter(|pid| status(*pid, "PPid") == parent.to_string());
    children
        .flat_map(|child| [vec![child], descendants(child)].concat())
        .collect()
}
