//! A controller adopts the target in mid-rollout, and undoes every write.

use super::world::Access;
use super::*;

const LATEST: &str = "@latest=100";

fn adopt(world: &mut World, list: &'static str) {
    world.access = Access::Owned(list);
    world.someone_writes(list);
    world.routes.clear();
}

#[test]
fn the_split_is_not_defended_against_an_owner() {
    let mut world = World::at_weight(json!({}), 30);
    adopt(&mut world, LATEST);
    world.expect(Phase::Progressing, Reason::UnsupportedTarget, LATEST);
    world.expect_message("v2 has 100 % of the traffic");
    assert_eq!(world.status.canary_weight.get(), 100);
    world.control(Verb::Pause);
    world.run_for(3_600);
    world.expect(Phase::Paused, Reason::UnsupportedTarget, LATEST);
    assert_eq!(world.routes, []);

    world.access = Access::Full;
    world.expect(Phase::Paused, Reason::Suspended, "v1=70 v2=30");
}

#[test]
fn an_invalid_spec_starts_no_fight_with_an_owner() {
    let mut world = World::at_weight(json!({}), 30);
    adopt(&mut world, LATEST);
    world.edit(json!({"interval": "soon"}));
    world.expect(Phase::Pending, Reason::InvalidSpec, LATEST);
    assert_eq!(world.routes, []);
}

#[test]
fn a_rollback_is_written_three_times_and_then_says_who_undid_it() {
    for list in [LATEST, "v1=70 v2=30"] {
        let mut world = World::at_weight(json!({}), 30);
        adopt(&mut world, list);
        world.set_failure_percent("v2", 100);
        world.run_for(3_600);
        world.expect(Phase::Pending, Reason::UnsupportedTarget, list);
        assert_eq!(world.routes, vec![traffic("v1=100"); 3]);
        let record = world.record();
        assert_eq!(record.reason, Some(Reason::FailureRateExceeded));
        assert!(record.message.contains("App mall undid the rollback"));
        let warnings = world.events_for(Reason::UnsupportedTarget);
        assert!(warnings.iter().any(|it| it.message == record.message));

        world.access = Access::Full;
        world.expect(Phase::Failed, Reason::FailureRateExceeded, "v1=100");
    }
}

#[test]
fn an_owner_does_not_block_a_deletion() {
    let mut world = World::at_weight(json!({}), 30);
    adopt(&mut world, LATEST);
    world.deleted_at = Some(world.now);
    world.reconcile();
    assert!(world.released && world.routes.len() == 3);
}

#[test]
fn a_promotion_that_an_owner_undoes_ends_as_the_traffic_stands() {
    for (list, phase, stable) in [
        (LATEST, Phase::Succeeded, "v2"),
        ("v1=70 v2=30", Phase::Aborted, "v1"),
    ] {
        let mut world = World::at_weight(json!({}), 30);
        world.ask(Verb::Promote);
        world.store(world.decide().status.unwrap());
        adopt(&mut world, list);
        world.expect(Phase::Pending, Reason::UnsupportedTarget, list);
        assert_eq!((world.routes.len(), world.record().phase), (3, Some(phase)));
        assert_eq!(world.status.stable_revision, Some(name(stable)));
        assert!(world.record().message.contains("App mall undid"));
    }
}
