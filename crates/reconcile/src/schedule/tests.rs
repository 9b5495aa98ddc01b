use serde_json::{Value, json};
use tiphys_object::ObjectKey;

use super::*;
use crate::assign::Coverage;
use crate::fixtures::{definitions, held, here, holdings, stored};
use crate::mirror::Update;
use crate::next::Priority;

/// The memory counts reconciliations.
struct Replica {
    schedule: Schedule<u32>,
    applications: Arc<Applications>,
    now: Instant,
}

impl Replica {
    /// Each Application has had its first reconciliation.
    fn serving(count: usize, config: Config) -> Self {
        let (applications, now) = (Arc::<Applications>::default(), Instant::now());
        let mut this = Self {
            schedule: Schedule::new(&config, applications.clone(), now),
            applications,
            now,
        };
        (0..count).for_each(|index| this.edit(&format!("app-{index}"), json!({})));
        this.run_all(|_| Next::default());
        this
    }

    fn edit(&mut self, name: &str, mut edit: Value) {
        let version = self.now.elapsed().as_nanos().to_string();
        edit["metadata"]["resourceVersion"] = version.into();
        let update = Update::Upsert(Arc::into_inner(stored(name, edit)).unwrap());
        for (old, new) in self.applications.apply(update) {
            let [old, new] = [&old, &new].map(|app| app.as_deref().map(|app| &**app));
            if self.schedule.handle_application(old, new, self.now) {
                let (apps, holdings) = (self.applications.all(), holdings(here(), held()));
                let all = Assignments::new(&apps, definitions(), Coverage::Everything, &holdings);
                self.schedule.handle_assignments(&all, self.now);
            }
        }
    }

    fn start_all(&mut self) -> Vec<Work<u32>> {
        std::iter::from_fn(|| self.schedule.poll_start(self.now)).collect()
    }

    fn finish(&mut self, mut work: Work<u32>, next: Next) {
        *work.memory += 1;
        let finished = Finished {
            next,
            is_settled: true,
            is_whole: true,
            ..Finished::default()
        };
        self.schedule.handle_finished(work, finished, self.now);
    }

    fn run_all(&mut self, next: impl Fn(&Work<u32>) -> Next) {
        while let Some(work) = self.schedule.poll_start(self.now) {
            let next = next(&work);
            self.finish(work, next);
        }
    }

    fn change(&mut self, name: &str, level: Level) {
        let (mut changes, app) = (ClusterChanges::default(), stored(name, json!({})));
        changes.note_object(app.key.clone(), &ObjectKey::default(), level);
        let id = definitions().cluster(&here()).unwrap().id.clone();
        self.schedule.handle_changes(&id, changes, self.now);
    }
}

fn config() -> Config {
    Config::new("argocd")
}

#[test]
fn no_more_syncs_take_a_step_than_there_are_operation_processors() {
    let config = Config {
        operation_processors: 2,
        ..config()
    };
    let mut replica = Replica::serving(9, config);
    (0..9).for_each(|index| replica.edit(&format!("app-{index}"), json!({"operation": {}})));
    let (mut syncing, others): (Vec<_>, Vec<_>) = replica
        .start_all()
        .into_iter()
        .partition(|it| it.has_processor);
    assert_eq!((syncing.len(), others.len()), (2, 7));
    for work in others {
        replica.finish(work, Next::with_processor(Priority::Automated));
    }
    assert_eq!(replica.start_all().len(), 0);

    replica.finish(syncing.remove(0), Next::default());
    let started = replica.start_all();
    assert_eq!(
        Vec::from_iter(started.iter().map(|it| it.has_processor)),
        [true]
    );
}

#[test]
fn a_sync_that_waits_for_a_processor_is_still_refreshed() {
    let config = Config {
        operation_processors: 1,
        ..config()
    };
    let mut replica = Replica::serving(2, config);
    replica.edit("app-0", json!({"operation": {}}));
    let _syncing = replica.start_all();
    replica.edit("app-1", json!({"operation": {}}));
    replica.run_all(|_| Next::with_processor(Priority::Manual));
    replica.change("app-1", Level::Live);
    let work = replica.start_all().remove(0);
    assert_eq!((work.asked, work.has_processor), (Some(Level::Live), false));
}

#[test]
fn an_edit_of_the_destination_brings_a_fresh_start_even_if_it_is_undone() {
    let mut replica = Replica::serving(1, config());
    replica.change("app-0", Level::Live);
    let work = replica.start_all().remove(0);
    assert_eq!(*work.memory, 1);
    replica.edit(
        "app-0",
        json!({"spec": {"destination": {"server": "https://other"}}}),
    );
    replica.edit("app-0", json!({}));
    replica.finish(work, Next::default());
    let work = replica.start_all().remove(0);
    assert_eq!((*work.memory, work.asked), (0, Some(Level::Target)));
}

#[test]
fn a_mark_or_more_automation_asks_for_a_comparison_and_other_edits_do_not() {
    let unknown = json!({"status": "Unknown"});
    for (edit, expected) in [
        (json!({"metadata": {"labels": {"a": "b"}}}), None),
        (
            json!({"spec": {"syncPolicy": {"automated": {}}}}),
            Some(Level::Target),
        ),
        (
            json!({"status": {"sync": unknown, "health": unknown}}),
            Some(Level::Target),
        ),
    ] {
        let mut replica = Replica::serving(1, config());
        replica.edit("app-0", edit);
        assert_eq!(replica.start_all()[0].asked, expected);
    }
}

#[test]
fn trees_that_keep_changing_are_rebuilt_together() {
    let mut replica = Replica::serving(100, config());
    let start = replica.now;
    for index in 0..100 {
        replica.now = start + Duration::from_millis(30) * index;
        replica.change(&format!("app-{index}"), Level::Tree);
    }
    let mut wakes = Vec::new();
    while let Some(at) = replica.schedule.poll_timeout() {
        wakes.push((at - start).as_millis());
        replica.now = at;
        replica.run_all(|_| Next::default());
    }
    assert_eq!(wakes, [200, 230, 280, 380, 580, 980, 1_780, 2_780, 3_780]);
}

#[test]
fn a_slice_is_reconciled_once_each_application_has_been_with_a_step_of_its_sync() {
    let config = Config {
        operation_processors: 1,
        ..config()
    };
    let mut replica = Replica::serving(0, config);
    let count = |it: &Replica| {
        it.schedule
            .newly_reconciled(&holdings(here(), held()))
            .len()
    };
    (0..2).for_each(|index| replica.edit(&format!("app-{index}"), json!({"operation": {}})));
    assert_eq!(count(&replica), 0);
    for work in replica.start_all() {
        let next = Next {
            processor: (!work.has_processor).then_some(Priority::Automated),
            ..Next::default()
        };
        replica.finish(work, next);
    }
    assert_eq!(count(&replica), 0);
    replica.run_all(|_| Next::default());
    assert_eq!(count(&replica), 1);
}
