use serde_json::json;

use super::*;

const AMPLE: Duration = Duration::from_secs(60);

fn sample() -> Value {
    json!({"a": {"x.y/z": 1, "keep": 2}, "list": [{"name": "sidecar-1", "v": 1}, {"name": "app"}, 3]})
}

fn run(expression: &str, timeout: Duration) -> Value {
    let mut object = sample();
    let jq = Jq::compile(expression).unwrap_or_else(|error| panic!("{expression}: {error}"));
    jq.remove_from(&mut object, timeout);
    object
}

#[test]
fn an_expression_removes_what_it_points_at() {
    let (sidecar, app) = (json!({"name": "sidecar-1", "v": 1}), json!({"name": "app"}));
    for (expression, key, left) in [
        (r#".a."x.y/z""#, "a", json!({"keep": 2})),
        (r#".a["x.y/z"], .missing.deeper"#, "a", json!({"keep": 2})),
        (
            r#".a | .[keys[] | select(startswith("x."))]"#,
            "a",
            json!({"keep": 2}),
        ),
        (
            r#". | select(.a.keep == 2) | .a.keep"#,
            "a",
            json!({"x.y/z": 1}),
        ),
        (r#"getpath(["a", "keep"])"#, "a", json!({"x.y/z": 1})),
        (
            r#"if .a | has("keep") then .a.keep else empty end"#,
            "a",
            json!({"x.y/z": 1}),
        ),
        (r#"(.missing // .a).keep"#, "a", json!({"x.y/z": 1})),
        (".list[0, 1]", "list", json!([3])),
        (".list[-1]", "list", json!([sidecar, app])),
        (".list[1:]", "list", json!([sidecar])),
        (".list[:-1][1]", "list", json!([sidecar, 3])),
        (".list[].v?", "list", json!([{"name": "sidecar-1"}, app, 3])),
        (
            r#".list[] | objects | select(.name | test("^side[a-z]{3}"))"#,
            "list",
            json!([app, 3]),
        ),
        (
            r#".list[] | select(.name? | IN("app", "other"))"#,
            "list",
            json!([sidecar, 3]),
        ),
        (
            r#".list[] | select(.name? | contains("car"))"#,
            "list",
            json!([app, 3]),
        ),
        (r#".. | .name? | strings"#, "list", json!([{"v": 1}, {}, 3])),
        (
            r#"def mine: select(.v? * 2 == 2); .list[0] | mine"#,
            "list",
            json!([app, 3]),
        ),
        (
            r#".list[0] | select({name} | tojson | fromjson | .name | sub("-1"; "") == "sidecar")"#,
            "list",
            json!([app, 3]),
        ),
        (
            r#".list[0] | select(with_entries(.value |= tostring) | [.[]] | join(",") == "sidecar-1,1")"#,
            "list",
            json!([app, 3]),
        ),
    ] {
        assert_eq!(run(expression, AMPLE)[key], left, "{expression}");
    }
}

#[test]
fn a_run_that_fails_removes_nothing() {
    for expression in [
        ".a, .missing[]",
        ".list[].name",
        ".a | keys",
        r#".a, error("no")"#,
        ".a, halt",
    ] {
        assert_eq!(run(expression, AMPLE), sample(), "{expression}");
    }
}

#[test]
fn recursion_reaches_the_bottom_of_a_deep_object() {
    let mut object = (0..100).fold(json!({"x": 1}), |inner, _| json!({"in": inner}));
    Jq::compile("recurse | .x?")
        .unwrap()
        .remove_from(&mut object, AMPLE);
    assert!(!object.to_string().contains('x'));
}

#[test]
fn a_run_that_wants_too_much_memory_or_stack_is_stopped() {
    let doubled = |step: &str| format!("{}{}", r#""ab""#, format!("|{step}").repeat(60));
    let nested: String = (1..20)
        .map(|i| format!("def f{i}(g): f{0}(f{0}(g));", i - 1))
        .collect();
    for greedy in [
        r#""x" * 1e18"#.into(),
        r#"try ("x" * 99999999999) catch 1"#.into(),
        r#"[range(100000) | "x" * 4000000]"#.into(),
        doubled(". + ."),
        doubled("[., .]") + "| tojson",
        doubled(r#""\(.)\(.)""#),
        "reduce range(100) as $i (3; . * .)".into(),
        "reduce range(1000000) as $i (0; [.])".into(),
        r#""[" * 1000000 | fromjson"#.into(),
        r#""a" * 1000000 | test("(a{500}){500}b")"#.into(),
        "path(last(recurse(.missing)))".into(),
        format!("def f0(g): [g] | 1; {nested} f19(.)"),
    ] {
        assert_eq!(
            run(&format!(".a | select({greedy})"), AMPLE),
            sample(),
            "{greedy}"
        );
    }
}

#[test]
fn a_run_that_takes_too_long_is_stopped() {
    let product = format!("last(0{})", "+(1,2)".repeat(50));
    for endless in [
        "last(repeat(1))",
        "last(range(infinite))",
        "last(repeat(try repeat(1)))",
        "until(false; .)",
        &product,
    ] {
        let expression = format!(".a | select({endless})");
        assert_eq!(
            run(&expression, Duration::from_millis(20)),
            sample(),
            "{endless}"
        );
    }
}

#[test]
fn the_environment_is_empty() {
    assert_eq!(run(".a | select(env == {})", AMPLE).get("a"), None);
}

#[test]
fn bad_expressions_are_refused_by_reason() {
    for (expression, error) in [
        (".a[".into(), JqError::Syntax),
        (String::new(), JqError::Syntax),
        (r#"import "a" as a; ."#.into(), JqError::Syntax),
        (".a | input".into(), JqError::Undefined("input".into())),
        (
            "_contains(1)".into(),
            JqError::Undefined("_contains".into()),
        ),
        (
            "def f: f; f".into(),
            JqError::Unsupported("a recursive `def`"),
        ),
        (".a".repeat(3000), JqError::TooLong),
        (
            format!("{}.{}", "[".repeat(2000), "]".repeat(2000)),
            JqError::TooDeep(200),
        ),
    ] {
        assert_eq!(Jq::compile(&expression).err(), Some(error), "{expression}");
    }
}
