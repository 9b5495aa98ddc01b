//! Where scripts are read from.

use tiphys_argocd::Settings;

use super::*;
use crate::Assessor;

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
