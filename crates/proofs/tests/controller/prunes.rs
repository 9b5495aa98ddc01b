//! Prunes and cascades among Applications that share a namespace, and the prune limit.

use serde_json::{Value, json};
use tiphys_argocd::Tracking;
use tiphys_argocd::names::annotation;
use tiphys_object::Manifest;

use tiphys_proofs::controller::judge::{Violation, colours};
use tiphys_proofs::controller::manifests::{
    Policy, annotated, application, config_map, hook, in_wave, namespace,
};
use tiphys_proofs::controller::setup::{Setup, Trouble, seconds};
use tiphys_proofs::controller::simulation::{Simulation, run};

type Verdict = Result<(), Violation>;

pub(super) fn in_shop(name: &str, policy: Policy) -> Value {
    let mut app = application(name, 0, policy);
    app["spec"]["destination"]["namespace"] = "shop".into();
    app
}

fn map(name: &str) -> Value {
    config_map(name, "")
}

fn maps(numbers: std::ops::Range<usize>) -> Vec<Value> {
    numbers.map(|it| map(&format!("map-{it}"))).collect()
}

fn live(simulation: &Simulation, name: &str) -> Option<Value> {
    let state = simulation.world.state();
    (state.clusters[0]
        .objects
        .values()
        .find(|it| it.name() == name))
    .cloned()
}

fn count(simulation: &Simulation) -> usize {
    simulation.world.state().clusters[0].objects.len()
}

fn conditions(simulation: &Simulation, name: &str) -> String {
    simulation.application(name)["status"]["conditions"].to_string()
}

fn syncs(simulation: &Simulation) -> u64 {
    simulation.world.state().judge.tally.syncs
}

/// Tells `story` once the Applications `a`, with this policy, and `b` have deployed these folders.
fn with(
    policy: Policy,
    [a, b]: [Vec<Value>; 2],
    story: impl AsyncFnOnce(&mut Simulation) -> Verdict,
) -> Verdict {
    run(Setup::default(), async |simulation| {
        simulation.commit([("a", a), ("b", b)]);
        simulation.create(in_shop("a", policy));
        simulation.create(in_shop("b", Policy::Automated));
        if policy == Policy::Manual {
            simulation.sync("a", json!({}));
        }
        simulation.settle(seconds(60)).await?;
        story(simulation).await
    })
    .map(drop)
}

/// A commit to `a` of which only `a` hears.
async fn push(simulation: &mut Simulation, folder: Vec<Value>) -> Verdict {
    simulation.commit([("a", folder)]);
    simulation.refresh("a");
    simulation.pass(seconds(20)).await
}

#[test]
fn a_namespace_waits_for_its_last_tenant_or_an_approval() -> Verdict {
    for way in ["cascade", "automated", "manual"] {
        for is_approved in [false, true] {
            let policy = [Policy::Automated, Policy::Manual][usize::from(way == "manual")];
            let mut own = map("own");
            own["metadata"]["namespace"] = "elsewhere".into();
            let folders = [vec![namespace("shop"), own.clone()], vec![map("tenant")]];
            with(policy, folders, async |simulation| {
                match way {
                    "cascade" => simulation.delete("a"),
                    _ => push(simulation, vec![own]).await?,
                }
                if way == "manual" {
                    simulation.sync("a", json!({"prune": true}));
                }
                simulation.pass(seconds(20)).await?;
                let before = syncs(simulation);
                simulation.pass(seconds(400)).await?;
                assert_eq!(syncs(simulation), before, "{way}");
                assert!(
                    conditions(simulation, "a").contains("application argocd/b"),
                    "{way}"
                );

                if is_approved {
                    let now = simulation.world.now().time();
                    // Paused and emptied, it still has its object there, which the judge lets go.
                    let pause = json!({annotation::SKIP_RECONCILE: "true"});
                    simulation.edit("b", json!({"metadata": {"annotations": pause}}));
                    simulation.commit([("b", Vec::new())]);
                    let approval = json!({annotation::DELETION_APPROVED: now});
                    simulation.edit("a", json!({"metadata": {"annotations": approval}}));
                } else {
                    simulation.delete("b");
                }
                simulation.pass(seconds(30)).await?;
                assert_eq!(live(simulation, "shop"), None, "{way} {is_approved}");
                assert_eq!(conditions(simulation, "a"), "null", "{way} {is_approved}");
                Ok(())
            })?;
        }
    }
    Ok(())
}

#[test]
fn a_namespace_is_not_pruned_from_under_its_own_application() -> Verdict {
    let folders = [vec![namespace("shop"), map("own")], Vec::new()];
    with(Policy::Automated, folders, async |simulation| {
        push(simulation, vec![map("own")]).await?;
        assert!(conditions(simulation, "a").contains("objects of this application"));
        Ok(())
    })
}

#[test]
fn a_moved_object_survives_whoever_hears_first() -> Verdict {
    for way in ["prune", "cascade", "paused", "slow"] {
        let folders = [vec![map("own"), map("claim")], vec![map("other")]];
        with(Policy::Automated, folders, async |simulation| {
            let before = live(simulation, "claim").unwrap();
            let pause =
                |value| json!({"metadata": {"annotations": {annotation::SKIP_RECONCILE: value}}});
            match way {
                "paused" => simulation.edit("b", pause("true")),
                "slow" => drop(
                    simulation
                        .world
                        .state()
                        .git
                        .render_times
                        .insert("b".into(), seconds(45)),
                ),
                _ => {}
            }
            simulation.commit([
                ("a", vec![map("own")]),
                ("b", vec![map("other"), map("claim")]),
            ]);
            match way {
                "cascade" => simulation.delete("a"),
                _ => simulation.refresh("a"),
            }
            simulation
                .pass(seconds(if way == "slow" { 70 } else { 15 }))
                .await?;
            let after = live(simulation, "claim").unwrap();
            assert_eq!(Tracking::default().owner(&after), Some("b"), "{way}");
            assert_eq!(simulation.application("a").is_null(), way == "cascade");
            simulation.edit("b", pause("false"));
            simulation.settle(seconds(500)).await?;
            assert_eq!(
                live(simulation, "claim").unwrap().uid(),
                before.uid(),
                "{way}"
            );
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_broken_sibling_delays_prunes_but_not_the_rest_and_not_for_ever() -> Verdict {
    let folders = [vec![map("own"), map("old")], vec![map("other")]];
    with(Policy::Automated, folders, async |simulation| {
        simulation.world.state().judge.tally.faults += 1;
        simulation.edit("b", json!({"spec": {"source": {"path": "missing"}}}));
        push(simulation, vec![map("own"), map("new")]).await?;
        assert!(live(simulation, "new").is_some() && live(simulation, "old").is_some());
        assert!(conditions(simulation, "a").contains("argocd/b reads the same repository"));
        simulation.pass(seconds(130)).await?;
        assert_eq!(live(simulation, "old"), None);
        assert_eq!(conditions(simulation, "a"), "null");

        // By now it is known to be broken, and delays nothing.
        push(simulation, vec![map("own")]).await?;
        assert_eq!(live(simulation, "new"), None);
        Ok(())
    })
}

#[test]
fn a_cascade_outlasts_a_repo_server_that_is_down_and_replicas_that_keep_restarting() -> Verdict {
    with(
        Policy::Automated,
        [vec![map("own")], vec![map("other")]],
        async |simulation| {
            simulation.suffer(Trouble::RepoServerDown, seconds(3_600));
            simulation.delete("a");
            for round in 0..12 {
                simulation.pass(seconds(30)).await?;
                simulation.restart(round % 3);
            }
            assert!(simulation.application("a").is_null());
            Ok(())
        },
    )
}

#[test]
fn a_mass_prune_is_put_off_until_a_revert_a_person_or_a_new_limit() -> Verdict {
    for way in ["revert", "person", "limit"] {
        with(
            Policy::Automated,
            [maps(0..50), Vec::new()],
            async |simulation| {
                let bad = vec![config_map("map-0", "new"), hook("migrate", "PreSync")];
                push(simulation, bad).await?;
                assert_eq!(live(simulation, "map-0").unwrap()["data"]["value"], "new");
                let before = syncs(simulation);
                (0..3).for_each(|replica| simulation.crash(replica, seconds(5)));
                simulation.pass(seconds(400)).await?;
                assert_eq!((count(simulation), syncs(simulation)), (51, before));
                assert_eq!(colours(&simulation.application("a"))[0], "OutOfSync");
                assert!(conditions(simulation, "a").contains("from 50 objects to 1"));

                let lifted = annotated(json!({}), annotation::PRUNE_LIMIT, "100");
                match way {
                    "revert" => push(simulation, maps(0..50)).await?,
                    "person" => simulation.sync("a", json!({"prune": true})),
                    _ => simulation.edit("a", lifted),
                }
                simulation.settle(seconds(200)).await?;
                assert_eq!(conditions(simulation, "a"), "null");
                assert_eq!(count(simulation), if way == "revert" { 51 } else { 2 });
                let hooks = simulation.world.state().judge.tally.hooks;
                assert_eq!(hooks, if way == "person" { 2 } else { 1 });
                Ok(())
            },
        )?;
    }
    Ok(())
}

#[test]
fn objects_that_are_healed_do_not_release_the_brake() -> Verdict {
    with(
        Policy::Automated,
        [maps(0..20), Vec::new()],
        async |simulation| {
            push(simulation, maps(0..8)).await?;
            for name in ["map-0", "map-1", "map-2"] {
                let (key, now) = (
                    live(simulation, name).unwrap().key(),
                    simulation.world.now(),
                );
                simulation.world.state().clusters[0].delete(&key, now);
                simulation.pass(seconds(40)).await?;
            }
            assert_eq!(count(simulation), 20);
            Ok(())
        },
    )
}

#[test]
fn a_rename_or_a_move_is_no_mass_prune() -> Verdict {
    with(
        Policy::Automated,
        [maps(0..20), vec![map("other")]],
        async |simulation| {
            // The new ones exist by the time that the old ones are pruned.
            let renamed = maps(20..39).into_iter().map(|it| in_wave(it, -1));
            push(simulation, renamed.collect()).await?;
            assert_eq!(count(simulation), 20);

            simulation.commit([("b", maps(21..39))]);
            push(simulation, maps(20..21)).await?;
            assert_eq!(conditions(simulation, "a"), "null");
            simulation.settle(seconds(400)).await.map(drop)
        },
    )
}

/// The renders that a commit to all of `apps` Applications takes, which hear of it one by one.
fn renders_of_a_commit(apps: usize, prunes: bool) -> Result<u64, Violation> {
    let (names, mut renders) = (Vec::from_iter((0..apps).map(|it| format!("app-{it}"))), 0);
    let setup = Setup {
        replicas: 1,
        ..Setup::default()
    };
    run(setup, async |simulation| {
        simulation.commit(names.iter().map(|name| (name, maps(0..2))));
        (names.iter()).for_each(|name| simulation.create(application(name, 0, Policy::Automated)));
        simulation.settle(seconds(60)).await?;
        let before = simulation.world.state().judge.tally.renders;
        simulation.commit(
            names
                .iter()
                .map(|name| (name, maps(0..if prunes { 1 } else { 3 }))),
        );
        for some in names.chunks(apps / 10) {
            some.iter().for_each(|name| simulation.refresh(name));
            simulation.pass(seconds(2)).await?;
        }
        simulation.settle(seconds(20)).await?;
        renders = simulation.world.state().judge.tally.renders - before;
        Ok(())
    })?;
    Ok(renders)
}

#[test]
fn a_commit_that_prunes_from_all_renders_each_sibling_at_most_once_more() -> Verdict {
    for apps in [20, 60] {
        let (without, with) = (
            renders_of_a_commit(apps, false)?,
            renders_of_a_commit(apps, true)?,
        );
        println!("{apps} Applications: {without} renders without prunes, {with} with");
        assert!(without < with && with <= without + apps as u64);
    }
    Ok(())
}
