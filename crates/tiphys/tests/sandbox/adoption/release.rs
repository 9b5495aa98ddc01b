//! The scripts of a release. Whatever would compile, or reach a registry, GitHub or a container
//! engine, is a stand-in that notes how it was called.

use std::path::{Path, PathBuf};

use tiphys_sandbox::*;

use super::ROOT;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn stand_in(folder: &Path, name: &str, body: &str) -> Result<()> {
    let draft = folder.join("draft");
    let note = r#"echo "${0##*/} $*" >>"${CALLS:-/dev/null}""#;
    std::fs::write(&draft, format!("#!/bin/bash\nset -e\n{note}\n{body}\n"))?;
    // A file that this process has had open for writing cannot be run while a sibling forks.
    let installed = std::process::Command::new("install")
        .arg(&draft)
        .arg(folder.join(name))
        .status()?;
    ensure!(installed.success(), "cannot install {name}");
    Ok(std::fs::remove_file(draft)?)
}

/// A micromamba that installs nothing but itself, and a cargo that hands over `binary`.
pub fn toolchain(folder: &Path, binary: &str) -> Result<()> {
    let micromamba = r#"
        [[ $0 != *objdump ]] || { echo GLIBC_2.9 "GLIBC_${NEEDS:-2.28}" GLIBC_2.17; exit; }
        [[ $0 != *patchelf ]] || exit 0
        [[ $* == *sysroot_linux-*=2.28 ]]
        mkdir -p "$8/bin"
        ln -sf "$0" "$8/bin/patchelf"
        for tool in gcc objdump; do ln -s "$0" "$8/bin/$(uname -m)-conda-linux-gnu-$tool"; done"#;
    stand_in(folder, "micromamba", micromamba)?;
    let cargo = format!(
        r#"
        [[ -x $CC && -f Cargo.lock && -f .cargo/config.toml && -f crates/tiphys/src/main.rs ]]
        mkdir -p "$CARGO_TARGET_DIR/release"
        cp {binary} "$CARGO_TARGET_DIR/release/tiphys""#
    );
    stand_in(folder, "cargo", &cargo)
}

struct Runner {
    sandbox: Sandbox,
    folder: PathBuf,
}

impl Runner {
    fn new(stand_ins: &[(&str, &str)]) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let folder = sandbox.new_folder("runner")?;
        for (name, body) in stand_ins {
            stand_in(&folder, name, body)?;
        }
        Ok(Self { sandbox, folder })
    }

    fn script(&self, path: &str) -> Result<Launch> {
        let programs = self.sandbox.programs().search_path();
        std::fs::write(self.folder.join("calls"), "")?;
        Ok((self.sandbox.launch(format!("{ROOT}/{path}"))?)
            .env(
                "PATH",
                format!("{}:{}", self.folder.display(), programs.display()),
            )
            .env("CARGO_TARGET_DIR", self.folder.join("target"))
            .env("CALLS", self.folder.join("calls")))
    }

    fn calls(&self, start: &str) -> Result<Vec<String>> {
        let calls = std::fs::read_to_string(self.folder.join("calls"))?;
        let calls = calls.lines().filter(|line| line.starts_with(start));
        Ok(calls.map(str::to_owned).collect())
    }
}

#[test]
fn a_tag_must_agree_with_the_crates_the_chart_and_the_changelog() -> Result<()> {
    let runner = Runner::new(&[])?;
    let check = |tag: &str| runner.script(".github/release/version.sh")?.arg(tag).run();
    assert_eq!(check(&format!("v{VERSION}"))?.success()?.trim(), VERSION);
    let refused = check("v99.0.0")?;
    assert!(refused.code == Some(1) && refused.stderr.contains("Cargo.toml has no line"));
    Ok(())
}

#[test]
fn a_release_is_built_signed_and_published_whole_or_not_at_all() -> Result<()> {
    let docker = r#"
        [[ $1 != build ]] || [[ -x ${5#build=}/tiphys ]]
        [[ $1 != save ]] || : >"$3"
        [[ $1 != load ]] || [[ -f $3 ]]
        [[ $1 != push || -z $REGISTRY_IS_DOWN ]]
        [[ $3 != inspect ]] || echo '"sha256:1"'"#;
    let gh = r#"cat >"$CALLS.notes"; cd "$(dirname "${@: -1}")"; sha256sum -c --quiet SHA256SUMS; ls >"$CALLS.assets""#;
    let runner = Runner::new(&[
        ("tiphys", &format!("echo tiphys {VERSION}")),
        ("uname", r#"echo "$PROCESSOR""#),
        ("docker", docker),
        ("syft", r#"last=${*: -1}; : >"${last#*=}""#),
        ("cosign", r#"[[ $1 != sign-blob ]] || : >"$4""#),
        ("gh", gh),
    ])?;
    toolchain(
        &runner.folder,
        &runner.folder.join("tiphys").to_string_lossy(),
    )?;
    let versions = include_str!("../../../../../.github/release/argocd-versions")
        .lines()
        .count();

    let tarball = |processor| {
        Result::<_>::Ok(
            runner
                .script("deploy/release.sh")?
                .env("PROCESSOR", processor),
        )
    };
    let too_new = tarball("x86_64")?.env("NEEDS", "2.34").run()?;
    assert!(
        too_new.code == Some(1) && too_new.stderr.contains("needs GLIBC_2.34"),
        "{too_new:?}"
    );
    for (processor, arch) in [("x86_64", "amd64"), ("aarch64", "arm64")] {
        let tarball = tarball(processor)?.run()?.success()?;
        assert_eq!(runner.calls("patchelf --remove-rpath")?.len(), 1);
        let images = runner.script(".github/release/images.sh")?;
        images
            .args([tarball.trim(), "registry.test/Us/tiphys", VERSION, arch])
            .run()?
            .success()?;
        assert_eq!(runner.calls("docker build")?.len(), versions);
    }

    let publish = || {
        let script = runner
            .script(".github/release/publish.sh")?
            .arg(runner.folder.join("target/dist"));
        Result::<_>::Ok(script.args(["registry.test/Us/tiphys", VERSION]))
    };
    assert_ne!(publish()?.env("REGISTRY_IS_DOWN", "1").run()?.code, Some(0));
    assert_eq!(runner.calls("gh")?, [""; 0]);
    publish()?.run()?.success()?;
    assert_eq!(runner.calls("docker push")?.len(), 2 * versions);
    assert_eq!(
        runner
            .calls("cosign sign --yes registry.test/us/tiphys@sha256:1")?
            .len(),
        versions
    );
    let manifests = runner.calls("docker buildx imagetools create")?.concat();
    assert_eq!(manifests.matches(&format!("tiphys:{VERSION} ")).count(), 1);
    let read = |name| std::fs::read_to_string(runner.folder.join(name));
    assert_eq!(
        Vec::from_iter(read("calls.assets")?.replace(VERSION, "V").lines()),
        [
            "SHA256SUMS",
            "SHA256SUMS.sigstore.json",
            "images.txt",
            "tiphys-V-aarch64-unknown-linux-gnu.tar.gz",
            "tiphys-V-x86_64-unknown-linux-gnu.tar.gz",
            "tiphys-V.spdx.json",
            "tiphys-V.tgz",
        ]
    );
    let notes = read("calls.notes")?;
    assert!(
        !notes.trim().is_empty() && !notes.contains("\n## "),
        "{notes}"
    );
    Ok(())
}

#[test]
fn the_trial_on_kind_fails_unless_both_the_swap_and_the_rollback_take() -> Result<()> {
    let helm = r#"
        [[ $* != *controller.image.repository=registry.test:5000/tiphys* || $FAULT == swap ]] || : >"$CALLS.swapped"
        [[ $1 != rollback || $FAULT == rollback ]] || rm "$CALLS.swapped""#;
    let kubectl = r#"[[ $4 != lease || $3 != get || ! -f $CALLS.swapped ]] || echo lease/one"#;
    let runner = Runner::new(&[
        ("kind", ""),
        ("tiphys", ""),
        ("helm", helm),
        ("kubectl", kubectl),
    ])?;
    for (fault, code, complaint) in [
        ("", 0, ""),
        ("swap", 1, "holds no Lease"),
        ("rollback", 1, "still runs"),
    ] {
        let trial = runner
            .script(".github/release/swap.sh")?
            .env("FAULT", fault);
        let trial = trial.arg("registry.test:5000/tiphys:1").run()?;
        assert!(
            trial.code == Some(code) && trial.stderr.contains(complaint),
            "{trial:?}"
        );
        assert_eq!(runner.calls("kind delete cluster")?.len(), 1);
    }
    Ok(())
}
