//! What a script can do, what it cannot, and how its result is read.

use serde_json::json;

use super::Libraries::{Few, Open};
use super::*;

fn check(libraries: Libraries, source: &str, expected: &str) {
    let object = json!({"spec": {"b": 2, "a": 1.5, "list": ["x", null, "y"]}});
    let outcome = match Script::new(source, libraries).run(&object) {
        Ok(Health {
            status: Some(status),
            message,
        }) => format!("{status} {message}"),
        Ok(_) => "no verdict".into(),
        Err(error) => error.to_string(),
    };
    assert_eq!(outcome.trim(), expected, "{source}");
}

fn check_value(libraries: Libraries, body: &str, expected: &str) {
    let source = format!(
        "local function body() {body} end return {{status = 'Healthy', message = tostring(body())}}"
    );
    check(libraries, &source, &format!("Healthy {expected}"));
}

#[test]
fn a_result_is_read_as_argo_cd_reads_it() {
    check(
        Few,
        "return {status = 'Degraded', message = 'down'}",
        "Degraded down",
    );
    check(Few, "return 1, {Status = 'Suspended'}", "Suspended");
    check(
        Few,
        "return {status = 'Fine'}",
        "Unknown Lua returned an invalid health status",
    );
    check(
        Few,
        "return {message = 'only'}",
        "Unknown Lua returned an invalid health status",
    );
    for nothing in [
        "",
        "return nil",
        "return {}",
        "return {'Healthy'}",
        "return {status = 'Degraded', message = 1}",
    ] {
        check(Few, nothing, "no verdict");
    }
    check(
        Few,
        "return 'Healthy'",
        "expect table output from Lua script, not string",
    );
    check(
        Few,
        "return 1",
        "expect table output from Lua script, not number",
    );
}

#[test]
fn common_errors_are_in_the_words_of_gopher_lua() {
    check(
        Few,
        "\nreturn obj.status.phase",
        "<string>:2: attempt to index a non-table object(nil) with key 'phase'",
    );
    check(
        Few,
        "return string.len('')",
        "<string>:1: attempt to index a non-table object(nil) with key 'len'",
    );
    check(
        Few,
        "for _ in ipairs(obj.x) do end",
        "<string>:1: bad argument #1 to ipairs (table expected, got nil)",
    );
    check(
        Few,
        "for _ in pairs(obj.x) do end",
        "<string>:1: bad argument #1 to pairs (table expected, got nil)",
    );
    check(Few, "error('stop')", "<string>:1: stop");
}

#[test]
fn scripts_see_the_dialect_that_they_were_written_for() {
    let keys = "local all = '' for key in pairs(map) do all = all .. key end return all";
    check_value(
        Few,
        &format!("map = {{}} map.z = 1 map.a = 1 map[1] = 1 map.m = 1 {keys}"),
        "1zam",
    );
    check_value(Few, &format!("map = obj.spec {keys}"), "ablist");
    check_value(
        Few,
        "return obj.spec.a .. ' ' .. obj.spec.b .. ' ' .. table.getn(obj.spec.list)",
        "1.5 2 2",
    );
    check_value(
        Few,
        "goto last do return 1 end ::last:: return unpack({2})",
        "2",
    );
    check_value(
        Few,
        r#"--[[ it's ]] return "a\.b\\-\"" .. [=[\. = {} pairs]=]"#,
        r#"a.b\-"\. = {} pairs"#,
    );
}

#[test]
fn a_pattern_that_could_backtrack_but_does_not_is_matched() {
    check_value(
        Open,
        "return select(3, ('word '):rep(2000):match('(.*) (.*) (.*) (.*)'))",
        "word",
    );
    check_value(
        Open,
        "return select(2, ('word '):rep(2000):gsub('%s*%w+%s*', ''))",
        "2000",
    );
}

#[test]
fn time_is_told_in_utc() {
    let noon = "{year = 2026, month = '02', day = 3}";
    check_value(
        Open,
        &format!("return os.date('!%F %X %q 100%%', os.time({noon}))"),
        "2026-02-03 12:00:00 %q 100%",
    );
    check_value(
        Few,
        &format!("local os = require('os') return os.date('*t', os.time({noon})).month"),
        "11",
    );
}

#[test]
fn nothing_outside_the_object_is_in_reach() {
    for name in [
        "io",
        "debug",
        "package",
        "dofile",
        "loadfile",
        "os.execute",
        "os.getenv",
        "string.dump",
    ] {
        check_value(Open, &format!("return {name}"), "nil");
    }
    check(Open, "require('io')", "<string>:1: module io not found");
    let script = Script::new(
        "runs = (runs or 0) + 1 return {status = 'Healthy', message = '' .. runs}",
        Few,
    );
    assert_eq!(script.run(&json!({})), script.run(&json!({})));
}

#[test]
fn a_runaway_script_is_stopped() {
    let late = "the health script ran for longer than 1s";
    let spin = "function() while true do end end";
    std::thread::scope(|threads| {
        for source in [
            "while true do end".into(),
            "return ('word '):rep(2000):find('.-.-.-.-!')".into(),
            format!("while true do pcall({spin}) end"),
            format!("while true do xpcall({spin}, {spin}) end"),
            format!("while true do load({spin}) end"),
        ] {
            threads.spawn(move || check(Open, &source, late));
        }
    });
    check(
        Open,
        &format!("setmetatable({{}}, {{__gc = {spin}}})"),
        "no verdict",
    );
    check(
        Open,
        "return ('x'):rep(2^30)",
        "the health script used more than 64 MiB of memory",
    );
}
