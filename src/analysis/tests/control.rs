use super::*;

#[test]
fn a_shared_outage_holds_and_then_stays_out_of_the_verdict() {
    let mut scene = Scene::at_weight(50);
    scene.scrape(6, (0, 100), (0, 100));
    for _ in 0..72 {
        assert_eq!(scene.scrape(1, (30, 100), (30, 100)).verdict(), SHARED);
    }
    assert_says(&scene.explanation(), "`serin promote`");
    assert_says(&scene.explanation(), "failureThreshold");
    assert_eq!(scene.scrape(1, (0, 100), (0, 100)).verdict(), Verdict::Pass);
    assert_eq!(
        scene.step_to(100).scrape(12, (0, 200), (0, 0)).verdict(),
        Verdict::Pass
    );
}

#[test]
fn an_outage_that_shows_on_the_canary_first_waits_for_stables_scrape() {
    let mut scene = Scene::at_weight(50);
    scene.scrape(6, (0, 1_000), (0, 1_000));
    record(&mut scene.reading.requests.canary, 30, 34, (500, 800));
    scene.now = 34;
    assert_eq!(scene.verdict(), COLLECTING);

    let mut alone = scene.clone();
    record(&mut alone.reading.requests.stable, 30, 35, (0, 1_000));
    assert_eq!(alone.verdict(), FAILED);
    record(&mut scene.reading.requests.stable, 30, 35, (700, 1_000));
    assert_eq!(scene.verdict(), SHARED);
}

#[test]
fn a_canary_that_fails_everything_does_not_wait_for_stables_scrape() {
    let mut scene = Scene::at_weight(10);
    record(&mut scene.reading.requests.stable, -4, 1, (0, 100));
    record(&mut scene.reading.requests.canary, 0, 4, (8, 8));
    scene.now = 4;
    assert_eq!(scene.verdict(), PROVISIONAL);
}

#[test]
fn a_stable_that_is_not_scraped_is_not_waited_for() {
    let mut scene = Scene::at_weight(50);
    scene.scrape(6, (0, 100), (0, 100));
    for to in [35, 40, 45] {
        record(&mut scene.reading.requests.canary, to - 5, to, (30, 100));
        scene.now = to;
        assert_eq!(
            scene.verdict(),
            if to < 45 { COLLECTING } else { PROVISIONAL }
        );
    }
}

#[test]
fn a_stable_with_no_series_is_given_one_scrape_to_appear() {
    let mut scene = Scene::at_weight(50);
    record(&mut scene.reading.requests.canary, 0, 2, (40, 40));
    assert_eq!(scene.verdict(), COLLECTING);
    record(&mut scene.reading.requests.canary, 2, 7, (100, 100));
    assert_eq!(scene.verdict(), PROVISIONAL);
}

#[test]
fn a_canary_within_the_limit_passes_beside_a_sick_stable() {
    let mut scene = Scene::at_weight(10);
    assert_eq!(scene.scrape(12, (0, 10), (45, 90)).verdict(), Verdict::Pass);
    assert_eq!(
        scene.step_to(100).scrape(12, (0, 100), (0, 0)).verdict(),
        Verdict::Pass
    );
}

#[test]
fn beside_a_sick_stable_only_a_clearly_worse_canary_fails() {
    let verdict = |failures| {
        Scene::at_weight(50)
            .scrape(12, (failures, 100), (5, 100))
            .verdict()
    };
    assert_eq!(verdict(3), SHARED);
    assert_eq!(verdict(9), SHARED);
    assert_eq!(verdict(30), FAILED);
}

#[test]
fn both_a_little_over_the_limit_is_not_the_canarys_fault() {
    let mut scene = Scene::at_weight(50);
    assert_eq!(
        scene.scrape(24, (130, 10_000), (130, 10_000)).verdict(),
        SHARED
    );
}

#[test]
fn raising_the_threshold_is_a_way_out() {
    let mut scene = Scene::at_weight(50);
    scene.scrape(60, (5, 100), (5, 100));
    scene.ledger = scene.ask(settle);
    assert_eq!(scene.verdict(), SHARED);
    scene.criteria.failure_threshold = 10.0;
    assert_eq!(scene.verdict(), Verdict::Pass);
}

#[test]
fn the_end_of_an_outage_at_a_steps_start_is_not_held_against_the_canary() {
    let mut scene = Scene::at_weight(40);
    for to in [2, 7, 12] {
        record(
            &mut scene.reading.requests.canary,
            to - 7,
            to - 2,
            (300, 1_000),
        );
        record(&mut scene.reading.requests.stable, to - 5, to, (450, 1_500));
    }
    scene.now = 12;
    scene.step_to(50);
    record(&mut scene.reading.requests.canary, 10, 15, (200, 1_000));
    record(&mut scene.reading.requests.stable, 12, 17, (90, 1_250));
    scene.now = 17;
    assert!(matches!(scene.verdict(), Verdict::Undecided(_)));
}

fn pulled_at_full_weight() -> Scene {
    let mut scene = Scene::at_weight(100);
    assert_eq!(scene.scrape(1, (30, 100), (0, 0)).verdict(), PROVISIONAL);
    scene
}

fn blamed(scene: &Scene) -> Option<Blame> {
    scene.ask(|case| blame(case, at(5)))
}

#[test]
fn the_canary_is_blamed_as_soon_as_stable_does_well_with_the_traffic() {
    let mut scene = pulled_at_full_weight();
    assert_eq!(blamed(scene.scrape(1, (0, 0), (0, 2))), None);
    let Some(Blame::Canary(clause)) = blamed(scene.scrape(1, (0, 0), (0, 98))) else {
        panic!("the canary was not blamed");
    };
    assert_says(&clause, "0 of 100");
}

#[test]
fn the_canary_is_not_blamed_if_stable_fails_as_well() {
    let mut scene = pulled_at_full_weight();
    assert!(matches!(
        blamed(scene.scrape(1, (0, 0), (28, 100))),
        Some(Blame::Baseline(_))
    ));
}

#[test]
fn a_canary_far_worse_than_a_sick_stable_is_blamed() {
    let mut scene = pulled_at_full_weight();
    assert!(matches!(
        blamed(scene.scrape(1, (0, 0), (30, 1_000))),
        Some(Blame::Canary(_))
    ));
}

#[test]
fn an_outage_that_comes_back_at_full_weight_is_not_blamed_on_the_canary() {
    let blamed_after = |earlier: Of| {
        let mut scene = Scene::at_weight(50);
        scene
            .scrape(1, earlier, (40, 100))
            .scrape(30, (0, 100), (0, 100));
        assert_eq!(
            scene.step_to(100).scrape(1, (80, 200), (0, 0)).verdict(),
            PROVISIONAL
        );
        let since = at(scene.now);
        scene
            .scrape(1, (0, 0), (0, 200))
            .ask(|case| blame(case, since))
    };
    assert!(matches!(blamed_after((40, 100)), Some(Blame::Baseline(_))));
    assert!(matches!(blamed_after((0, 100)), Some(Blame::Canary(_))));
}

#[test]
fn stable_is_watched_for_one_interval_at_most() {
    let mut scene = pulled_at_full_weight();
    let down = Metrics::Unavailable("503".to_owned());
    assert_eq!(scene.with(&down, |case| blame(case, at(5))), None);
    scene.scrape(12, (0, 0), (0, 0));
    assert!(matches!(blamed(&scene), Some(Blame::Canary(_))));
    assert!(scene.with(&down, |case| blame(case, at(5))).is_some());
    assert_eq!(
        scene.with(&Metrics::Unread, |case| blame(case, at(5))),
        None
    );
}

#[test]
fn blame_waits_for_a_scrape_that_is_slower_than_the_interval() {
    let mut scene = Scene::at_weight(100);
    scene.step.interval = Duration::from_secs(30);
    record(&mut scene.reading.requests.canary, -56, 4, (30, 100));
    record(&mut scene.reading.requests.stable, -58, 2, (0, 0));
    scene.now = 40;
    assert_eq!(blamed(&scene), None);
    record(&mut scene.reading.requests.stable, 2, 62, (300, 1_000));
    scene.now = 62;
    assert!(matches!(blamed(&scene), Some(Blame::Baseline(_))));
}
