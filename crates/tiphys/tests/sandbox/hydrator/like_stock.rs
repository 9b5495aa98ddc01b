//! Stock and Tiphys hydrate one repository into branches of their own, which must be alike.

use super::*;

const MESSAGE: &str = "Raise the limit (#12)

It was too low.

Argocd-reference-commit-author: Bea <bea@example.invalid>
Argocd-reference-commit-sha: 0123abc
Argocd-reference-commit-subject: Fix the code
Argocd-reference-commit-date: yesterday
Signed-off-by: Al <al@example.invalid>";

const TEMPLATE: &str = r##"{{ with .metadata -}}
{{ .subject | upper | trunc 9 | trim | quote }} {{ .drySha | trunc -4 }} {{ substr 1 3 .drySha }} {{ abbrev 8 .subject }}
{{ .repoURL | base | trimPrefix "re" | trimSuffix "x" }} {{ .absent }} {{ .absent | default "none" }} {{ .date }}
{{ regexFind "#[0-9]+" .subject }} {{ regexReplaceAll "\\(#(.*)\\)" .subject "PR ${1}" }} {{ regexMatch "^R" .subject }}
{{ splitList " " .subject | first | lower }} {{ splitList " " .subject | last }} {{ list 1 "b" | join "+" }} {{ cat "a" 1 }}
{{ .author | replace " " "_" | squote }} {{ nospace .subject }} {{ trimAll "R)" .subject }} {{ repeat 2 "ab" | b64enc }}
{{ contains "the" .subject }} {{ hasPrefix "x" .subject }} {{ hasSuffix ")" .subject }} {{ hasKey . "body" }} {{ toString 1 }}
{{ empty .absent }} {{ coalesce .absent "" "c" }} {{ ternary "y" "n" false }}{{ "a\nb" | nindent 2 }}{{ indent 1 "c" }}
{{ range .references }}{{ printf "%s by %s: %s" .commit.sha .commit.author .commit.subject }}{{ end }}
{{- end }}"##;

const NAMES: [&str; 3] = ["plain", "chart", "overlay"];

#[test]
fn commits_are_the_same_as_stocks_and_survive_a_swap() -> Result<()> {
    let (ours, theirs) = (Bench::new("hydrates")?, Bench::new("hydrates-stock")?);
    let theirs = Bench {
        repo: ours.repo.clone(),
        ..theirs
    };
    let repo = &ours.repo;
    let chart = "{apiVersion: v1, kind: ConfigMap, metadata: {name: chart}, data: {value: '{{ .Values.value }}', kube: '{{ .Capabilities.KubeVersion }}'}}";
    repo.write(
        "dry/chart/Chart.yaml",
        "{apiVersion: v2, name: c, version: 1.0.0}",
    )?;
    repo.write("dry/chart/templates/map.yaml", chart)?;
    repo.write("dry/overlay/kustomization.yaml", "resources: [map.yaml]")?;
    let commit = |value: &str| {
        ours.commit(&["plain", "overlay"], value)?;
        repo.git(&["commit", "--quiet", "--amend", "--message", MESSAGE])?;
        repo.git(&["rev-parse", "HEAD"])
    };
    let first = commit("1")?;
    let sides = [(&ours, "ours"), (&theirs, "theirs")];
    let options = [
        json!({}),
        json!({"helm": {"valuesObject": {"value": "set"}, "namespace": "fixed"}}),
        json!({"kustomize": {"commonAnnotations": {"a": "b"}}}),
    ];
    for (bench, side) in sides {
        for (name, options) in NAMES.iter().zip(&options) {
            let member = bench.member(name, &format!("{side}/{name}")).automated();
            member
                .with(&hydrator(json!({"drySource": options})))
                .create()?;
        }
    }
    let (new, old) = (
        ours.start()?,
        theirs.controller(&Implementation::Stock).start()?,
    );
    let compare = |name: &str, dry_sha: &str| {
        let [a, b] = sides.map(|(bench, side)| {
            let tip = bench.hydrated(name, dry_sha)?;
            assert_eq!(repo.git(&["rev-parse", &format!("{side}/{name}")])?, tip);
            let note = repo.git(&["notes", "--ref=hydrator.metadata", "show", &tip])?;
            let commit = repo.git(&["show", "--no-patch", "--format=%T %an %ae", &tip])?;
            let message = bench
                .calls_for(&format!("{side}/{name}"))
                .pop()
                .map(|call| call.text(5));
            Result::<_>::Ok((bench.manifest(&tip, name)?, commit, note, message))
        });
        assert_eq!(a?, b?, "{name}");
        Result::<_>::Ok(())
    };
    NAMES.iter().try_for_each(|name| compare(name, &first))?;
    assert!(
        repo.git(&["show", "ours/chart:chart/README.md"])?
            .contains("helm template")
    );
    assert!(
        ours.calls_for("ours/chart")[0]
            .text(10)
            .contains(".Commands")
    );
    ours.deployed("chart", "set")?;

    let custom = json!({"sourceHydrator.commitMessageTemplate": TEMPLATE, "commit.author.name": "Bot", "commit.author.email": "bot@example.invalid"});
    let mut last = first;
    for (method, id) in [
        ("annotation", "id"),
        ("annotation+label", "id"),
        ("label", ""),
    ] {
        for (bench, _) in sides {
            bench.argo.configure(&custom)?;
            bench.argo.configure(
                &json!({"application.resourceTrackingMethod": method, "installationID": id}),
            )?;
            // Settings arrive by a watch of their own.
            wait_until("the live object has the new marks", || {
                bench.argo.refresh("plain")?;
                let map = bench
                    .argo
                    .api()
                    .objects("v1", "ConfigMap", &bench.namespace)
                    .get("plain")?;
                let (labels, annotations) =
                    (&map["metadata"]["labels"], &map["metadata"]["annotations"]);
                Ok(
                    labels["app.kubernetes.io/instance"].is_string() == method.contains("label")
                        && annotations["argocd.argoproj.io/installation-id"]
                            .as_str()
                            .unwrap_or_default()
                            == id,
                )
            })?;
        }
        last = commit(method)?;
        ours.ask("plain")?;
        wait_until("stock has taken the request", || {
            theirs.ask("plain")?;
            Ok(operation(&theirs.argo.applications().get("plain")?)["drySHA"] == *last)
        })?;
        theirs.annotate("plain", HYDRATE, Value::Null)?;
        compare("plain", &last)?;
        assert!(!ours.manifest("ours/plain", "plain")?.contains("plain:"));
        ours.deployed("plain", method)?;
    }

    let stored = |bench: &Bench| {
        let status = &bench.argo.applications().get("plain")?["status"]["sourceHydrator"];
        let success = &status["lastSuccessfulOperation"];
        Result::<_>::Ok((
            success["drySHA"].clone(),
            success["hydratedSHA"].clone(),
            operation(&json!({"status": {"sourceHydrator": status}}))["phase"].clone(),
        ))
    };
    new.stop()?;
    old.stop()?;
    let before = (
        stored(&ours)?,
        stored(&theirs)?,
        ours.calls_for("ours/plain").len(),
        theirs.calls_for("theirs/plain").len(),
    );
    let _swapped = (
        ours.controller(&Implementation::Stock).start()?,
        theirs.start()?,
    );
    for (bench, _) in sides {
        bench.ask("plain")?;
        bench.hydrated("plain", &last)?;
        bench.argo.refresh("plain")?;
        bench.hydrated("plain", &last)?;
    }
    assert_eq!(
        before,
        (
            stored(&ours)?,
            stored(&theirs)?,
            ours.calls_for("ours/plain").len(),
            theirs.calls_for("theirs/plain").len()
        )
    );
    Ok(())
}
