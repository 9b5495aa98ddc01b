//! The bundled scripts against the cases that Argo CD carries for them.

// The cases lie beside the scripts, in the `argocd` program.
#[path = "../src/scripts/embedded.rs"]
mod embedded;

use serde_json::Value;
use tiphys_argocd::names::finalizer;
use tiphys_argocd::{Health, Settings};
use tiphys_health::{Assessor, Scripts};
use tiphys_object::Manifest;
use tiphys_sandbox::programs::Programs;

use self::embedded::Embedded;

const SCRIPT_SUFFIX: &str = "/health.lua";

/// Go's YAML reader takes the last of two equal keys, and the cases have some.
fn yaml(text: &str) -> Value {
    let options =
        serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let documents = serde_saphyr::from_multiple_with_options(text, options);
    documents.unwrap().remove(0)
}

#[test]
fn every_case_in_the_argocd_program_passes() {
    let program = Programs::install(None).unwrap().path("argocd").unwrap();
    let scripts = Scripts::from_program(&program).unwrap();
    let assessor = Assessor::new(scripts.clone(), &Settings::default());
    let files = Embedded::find(&program, SCRIPT_SUFFIX).unwrap().unwrap();
    let mut cases = 0;
    let mut failures = Vec::new();
    for folder in files
        .names()
        .filter_map(|name| name.strip_suffix(SCRIPT_SUFFIX))
    {
        let list = yaml(&files.read(&format!("{folder}/health_test.yaml")).unwrap());
        for case in list.list_at(&["tests"]) {
            // Go ignores the case of a key.
            let path = case
                .get("inputPath")
                .or(case.get("inputpath"))
                .and_then(Value::as_str)
                .unwrap();
            let input = format!("{folder}/{}", path.trim_start_matches("./"));
            let mut object = yaml(&files.read(&input).unwrap());
            let expected: Health = serde_json::from_value(case["healthStatus"].clone()).unwrap();
            // Of objects that are being deleted, only a held hook reaches its script.
            if object.is_terminating() {
                object.set_at(&["metadata", "finalizers"], [finalizer::HOOK].into());
            }
            let verdict = assessor.assess(&object);
            if verdict != Ok(Some(expected.clone())) {
                failures.push(format!("{input}: expected {expected:?}, got {verdict:?}"));
            }
            cases += 1;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    match std::env::var_os("TIPHYS_SANDBOX_ARGOCD").filter(|path| !path.is_empty()) {
        None => assert_eq!((scripts.count(), cases), (227, 1017)),
        Some(_) => assert!(cases > scripts.count(), "{cases} cases"),
    }
}
