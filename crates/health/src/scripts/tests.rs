//! The bundled scripts against the cases that Argo CD carries for them.

use serde_json::Value;
use tiphys_argocd::{Health, Settings};
use tiphys_object::Manifest;
use tiphys_sandbox::programs::{ARGOCD_VERSION, Programs};

use super::*;
use crate::Assessor;

/// Go's YAML reader takes the last of two equal keys, and the cases have some.
fn yaml(text: &str) -> Value {
    let options =
        serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let documents = serde_saphyr::from_multiple_with_options(text, options);
    documents.unwrap().remove(0)
}

#[test]
fn every_case_in_the_argocd_program_passes() {
    let program = Programs::install(ARGOCD_VERSION)
        .unwrap()
        .path("argocd")
        .unwrap();
    let scripts = Scripts::from_program(&program).unwrap();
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
            let object = yaml(&files.read(&input).unwrap());
            let expected: Health = serde_json::from_value(case["healthStatus"].clone()).unwrap();
            let script = scripts.find(&format!("{}/{}", object.group(), object.kind()));
            let verdict = script.map(|script| script.run(&object));
            if verdict != Some(Ok(expected.clone())) {
                failures.push(format!("{input}: expected {expected:?}, got {verdict:?}"));
            }
            cases += 1;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!((scripts.count(), cases), (227, 1017));
}

#[test]
fn a_folder_of_scripts_serves_as_well() {
    let root = tempfile::tempdir().unwrap();
    for folder in ["a.io/Thing", "_.io/_", "Secret", "..data/Hidden"] {
        let script = format!("return {{status = 'Healthy', message = ('{folder}'):upper()}}");
        fs::create_dir_all(root.path().join(folder)).unwrap();
        fs::write(root.path().join(folder).join("health.lua"), script).unwrap();
    }
    let scripts = Scripts::load(Some(root.path())).unwrap();
    assert_eq!(scripts.count(), 3);
    let assessor = Assessor::new(scripts, &Settings::default());
    let message = |api_version, kind| {
        let object = serde_json::json!({"apiVersion": api_version, "kind": kind});
        assessor.health_of(&object).map(|health| health.message)
    };
    assert_eq!(message("a.io/v1", "Thing").unwrap(), "A.IO/THING");
    assert_eq!(message("a.io/v1", "Other").unwrap(), "_.IO/_");
    assert_eq!(message("v1", "Secret").unwrap(), "SECRET");
    assert_eq!(message("a.com/v1", "Thing"), None);
}

#[test]
fn a_source_without_scripts_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let error = |result: Result<Arc<Scripts>, LoadError>| result.err().unwrap().to_string();
    assert!(error(Scripts::load(Some(root.path()))).contains("holds no health scripts"));
    assert!(error(Scripts::from_program(Path::new("/bin/sh"))).contains("holds no health scripts"));

    let program = root.path().join("argocd");
    fs::write(&program, "#!/bin/sh\n").unwrap();
    assert!(error(Scripts::from_program(&program)).ends_with("it is not a 64-bit Linux program"));
    fs::write(&program, &fs::read("/bin/sh").unwrap()[..4096]).unwrap();
    assert!(error(Scripts::from_program(&program)).ends_with("the program is cut short"));
}
