//! Tiphys reaches stock's verdicts on the cases in `tests/cases`.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use tiphys_sandbox::differential::{self, Case, Failure, Options};
use tiphys_sandbox::{Context, Result, ensure};

use crate::support::tiphys;

fn own_cases() -> Result<Vec<Case>> {
    Case::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases"))
}

/// Stock has races of its own, which a starved machine brings out. So up to this many cases that
/// differ are run once more by themselves, to see whether stock comes round to Tiphys' first result.
const SECOND_RUNS: usize = 10;

fn check(cases: Vec<Case>) -> Result<()> {
    let mut cases = differential::selected(cases);
    ensure!(!cases.is_empty(), "no case is selected");
    let options = Options::from_env(tiphys())?;
    let mut report = differential::run(&cases, &options)?;
    // Written past the test harness, which would hide it when the test passes.
    writeln!(std::io::stderr(), "{report}")?;
    if (1..=SECOND_RUNS).contains(&report.failures.len())
        && report.failures.values().all(Failure::may_be_stocks)
    {
        cases.retain(|case| report.failures.contains_key(&case.title()));
        report = differential::run_again(&cases, &options, &report)?;
        writeln!(std::io::stderr(), "On a second run: {report}")?;
    }
    assert!(
        report.failures.is_empty(),
        "{} cases failed",
        report.failures.len()
    );
    Ok(())
}

#[test]
fn every_case_matches_stock() -> Result<()> {
    check(own_cases()?)
}

/// Each `*.yaml` in the folder holds cases. With no such file, each subfolder is a source to sync.
#[test]
#[ignore = "needs a folder in TIPHYS_CASES_FOLDER"]
fn outside_cases_match_stock() -> Result<()> {
    let folder = std::env::var_os("TIPHYS_CASES_FOLDER").context("set TIPHYS_CASES_FOLDER")?;
    let cases = Case::load(folder.as_ref())?;
    check(if cases.is_empty() {
        Case::of_sources(folder.as_ref())?
    } else {
        cases
    })
}

#[test]
fn every_kept_difference_is_documented() -> Result<()> {
    let page = include_str!("../../../../docs/compatibility.md");
    for case in own_cases()? {
        for situation in case.kept_differences() {
            assert!(
                page.contains(&format!("\n| {situation}")),
                "{}: no row of docs/compatibility.md begins with {situation:?}",
                case.title()
            );
        }
    }
    Ok(())
}

#[test]
fn each_fault_of_stock_in_the_readme_has_a_case() -> Result<()> {
    let readme = include_str!("../../../../README.md");
    let section = readme
        .split("\n## ")
        .find(|it| it.starts_with("Faults of stock"));
    let rows = section
        .context("no such section")?
        .lines()
        .filter(|it| it.starts_with("| "));
    let cases = own_cases()?;
    for issue in rows
        .skip(1)
        .filter_map(|row| row.rsplit('|').nth(1))
        .flat_map(|it| it.split(','))
    {
        let title = format!("stock-faults/{}-", issue.trim());
        let shows_it =
            |case: &Case| case.title().starts_with(&title) && case.shows_a_fault_of_stock();
        assert!(cases.iter().any(shows_it), "{title}");
    }
    Ok(())
}

#[test]
fn a_planted_difference_is_reported_and_stands() -> Result<()> {
    let cases = Case::parse("planted", "health: {steps: [{git: {Service/web: {}}}]}")?;
    let options = Options {
        candidate_flags: vec!["--persist-resource-health".into()],
        patience: Duration::from_secs(15),
        ..Options::from_env(tiphys())?
    };
    let first = differential::run(&cases, &options)?;
    let report = &first.failures["planted/health"].message;
    let expected = "app.status.resources[Service/web].health.status
      stock:     (absent)
      candidate: \"Missing\"";
    assert!(report.contains(expected), "{report}");

    // A candidate that is right the second time is not excused.
    let options = Options {
        candidate_flags: Vec::new(),
        patience: Duration::from_secs(5),
        ..options
    };
    let second = differential::run_again(&cases, &options, &first)?;
    let report = &second.failures["planted/health"].message;
    assert!(report.contains("in the candidate's first run"), "{report}");
    Ok(())
}
