//! Hooks and warm-up.

use super::*;
use crate::api::{HookPoint, Replicas};

fn hook(name: &str, when: &str) -> serde_json::Value {
    json!({"name": name, "when": when, "url": format!("http://{name}.shop.svc/")})
}

#[test]
fn hooks_are_called_at_their_points_in_order() {
    let hooks = [
        hook("a", "AfterRollout"),
        hook("b", "BeforePromotion"),
        hook("c", "BeforeStep"),
        hook("d", "BeforeRollout"),
    ];
    let mut world = World::at_weight(json!({"weightIncrement": 50, "hooks": hooks}), 50);
    world.run_for(3_600);
    let calls: Vec<_> = world
        .hook_calls
        .iter()
        .map(|call| (call.key.when, call.key.weight.get()))
        .collect();
    use HookPoint::*;
    assert_eq!(
        calls,
        [
            (BeforeRollout, 0),
            (BeforeStep, 50),
            (BeforeStep, 100),
            (BeforePromotion, 100),
            (AfterRollout, 100)
        ]
    );
    assert_eq!(
        world.hook_calls[4]
            .outcome
            .as_ref()
            .map(|outcome| outcome.1),
        Some(Reason::Promoted)
    );
    assert_eq!(world.record().hooks_due_until, None);
}

#[test]
fn a_smoke_test_gets_the_canarys_url_at_nothing_and_can_fail_it() {
    let mut world =
        World::idle(json!({"tag": "canary", "hooks": [hook("smoke", "BeforeRollout")]}));
    world
        .hooks
        .insert("smoke".to_owned(), HookAnswer::NotYet("running".to_owned()));
    world.push("v2", Health::Ready);
    world.expect(Phase::Pending, Reason::AwaitingHook, "v1=100 v2#canary=0");
    assert_eq!(
        world.hook_calls[0].canary_url.as_deref(),
        Some("http://canary-shop.example.com")
    );

    world.hooks.insert(
        "smoke".to_owned(),
        HookAnswer::Fail("checkout is broken".to_owned()),
    );
    world.expect(Phase::Failed, Reason::HookFailed, "v1=100");
    world.expect_message("checkout is broken");
}

#[test]
fn a_hook_that_never_says_go_ends_at_the_bound_even_with_advance() {
    let spec = json!({"maxIterations": 2, "onInconclusive": "Advance", "hooks": [hook("gate", "BeforeStep")]});
    let mut world = World::at_weight(spec, 10);
    world
        .hooks
        .insert("gate".to_owned(), HookAnswer::NotYet("closed".to_owned()));
    world.run_for(175);
    world.expect(Phase::Progressing, Reason::AwaitingHook, "v1=90 v2=10");
    world.run_for(5);
    world.expect(Phase::Aborted, Reason::MaxIterationsReached, "v1=100");
}

#[test]
fn a_slow_hook_never_delays_a_rollback() {
    let mut world = World::at_weight(
        json!({"hooks": [hook("gate", "BeforeStep"), hook("report", "AfterRollout")]}),
        10,
    );
    for name in ["gate", "report"] {
        world
            .hooks
            .insert(name.to_owned(), HookAnswer::NotYet("timed out".to_owned()));
    }
    world.run_for(90);
    world.set_failure_percent("v2", 100);
    world.run_for(5);
    world.expect(Phase::Failed, Reason::FailureRateExceeded, "v1=100");

    world.run_for(600);
    assert!(
        world.events_for(Reason::HookFailed)[0]
            .message
            .contains("gave up")
    );
    assert_eq!(world.decide().hook_calls, []);
}

#[test]
fn warm_up_waits_for_replicas_and_restores_the_scales() {
    let mut world = World::idle(json!({"warmUp": true, "weightIncrement": 50}));
    world.revision("v1").ready_replicas = 8;
    world.revision("v1").min_scale = Some(2);
    world.push("v2", Health::Ready);
    world.revision("v2").ready_replicas = 0;
    world.revision("v2").max_scale = Some(6);
    let scales = |world: &mut World| {
        (
            world.revision("v1").min_scale,
            world.revision("v2").min_scale,
        )
    };

    world.expect(Phase::Pending, Reason::AwaitingCapacity, "v1=100 v2=0");
    assert_eq!(
        world.status.capacity.unwrap().canary,
        Replicas {
            needed: 4,
            ready: 0
        }
    );
    assert_eq!(scales(&mut world), (Some(8), Some(4)));

    world.revision("v2").ready_replicas = 4;
    world.run_for(120);
    world.expect(Phase::Progressing, Reason::AwaitingCapacity, "v1=50 v2=50");
    assert_eq!(scales(&mut world), (Some(8), Some(6)));

    world.revision("v2").ready_replicas = 6;
    world.run_to_the_end();
    world.expect(Phase::Succeeded, Reason::Promoted, "v2=100");
    assert_eq!(scales(&mut world), (Some(2), None));
    assert_eq!(world.status.capacity, None);
}

#[test]
fn scales_are_restored_when_warm_up_is_turned_off_or_the_config_is_deleted() {
    let ends: [fn(&mut World); 2] = [
        |world| world.edit(json!({"warmUp": false})),
        |world| world.deleted_at = Some(world.now),
    ];
    for end in ends {
        let mut world = World::at_weight(json!({"warmUp": true}), 10);
        assert_eq!(world.revision("v1").min_scale, Some(1));
        end(&mut world);
        world.reconcile();
        assert!(
            world
                .target
                .revisions
                .iter()
                .all(|revision| revision.min_scale.is_none())
        );
        assert_eq!(world.status.capacity, None);
    }
}

#[test]
fn warm_up_follows_load_that_grows_late() {
    let mut world = World::at_weight(json!({"warmUp": true}), 90);
    world.revision("v2").ready_replicas = 20;
    world.reconcile();
    assert_eq!(world.revision("v1").min_scale, Some(20));
}

#[test]
fn the_last_hook_is_called_when_the_config_or_the_target_is_deleted() {
    let spec = json!({"hooks": [hook("report", "AfterRollout")]});
    let mut world = World::at_weight(spec.clone(), 10);
    world.target_exists = false;
    world.reconcile();
    assert_eq!(world.hook_calls.len(), 1);

    let mut world = World::at_weight(spec, 10);
    world.hooks.insert(
        "report".to_owned(),
        HookAnswer::NotYet("timed out".to_owned()),
    );
    world.deleted_at = Some(world.now);
    world.run_for(25);
    assert_eq!((world.hook_calls.len(), world.released), (1, false));
    world.run_for(5);
    assert!(world.released);
}
