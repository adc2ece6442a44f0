//! Configs that come, finish a rollout and go, each under a name that is never used again.

use std::cell::{Cell, RefCell};
use std::path::Path;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use serin_testbed::LightKnative;

use crate::meters::{Cpu, memory};
use crate::site::{Site, until};
use crate::table::Table;

/// How many times memory is read. All but the last fall while as many cycles are under way.
const READINGS: usize = 5;
/// A cycle mostly waits for scrapes, so this share of them all runs at once.
const SHARE_AT_ONCE: usize = 16;

pub(crate) async fn run(binary: &Path, cycles: usize, table: &mut Table) -> Result<()> {
    let site = Site::start(binary).await?;
    let knative = LightKnative::start(&site.testbed).await?;
    let namespace = site.testbed.namespace("churn").await?;
    let serin = site.operator().start().await?;
    let pid = serin.process().id();
    let (before, done, readings) = (Cpu::read(pid)?, Cell::new(0), RefCell::new(Vec::new()));

    let cycle = async |index: usize| {
        let name = format!("app-{index}");
        let mut service = knative.create(&namespace, &name, 1).await?;
        let broken = index % 100 == 99;
        knative.push(&mut service, broken).await?;
        let spec = json!({"weightIncrement": 100, "interval": "5s", "maxIterations": 1000});
        site.declare(&service, spec).await?;
        let is_routed = async || Ok(!service.shifts().is_empty());
        until(&format!("{name} to start"), is_routed).await?;
        // It cannot end sooner, and asking costs the API server.
        tokio::time::sleep(2 * crate::site::POLL).await;
        let end = if broken { "Failed" } else { "Succeeded" };
        site.wait_for_phase(&service, end).await?;
        site.undeclare(&service).await?;
        knative.delete(service).await?;

        done.set(done.get() + 1);
        if done.get() % (cycles / READINGS) == 0 {
            eprintln!("{} cycles are done", done.get());
            let reading = (memory(pid, "VmRSS")?, site.series(&serin).await?);
            readings.borrow_mut().push(reading);
        }
        anyhow::Ok(())
    };
    let all = stream::iter(0..cycles).map(cycle);
    (all.buffer_unordered(cycles.div_ceil(SHARE_AT_ONCE)))
        .try_collect::<()>()
        .await?;

    let (resident, series): (Vec<_>, Vec<_>) = (readings.take().into_iter())
        .map(|(resident, series)| (format!("{resident:.1}"), series.to_string()))
        .unzip();
    let every = format!("after each {}", cycles / READINGS);
    table.case(format!("{cycles} cycles"));
    table.fact(&format!("resident MiB {every}"), resident.join(", "));
    table.fact(&format!("metric series {every}"), series.join(", "));
    let others = Cpu::read(pid)?.describe(&before);
    table.fact("others' CPU, s a minute", others);
    Ok(())
}
