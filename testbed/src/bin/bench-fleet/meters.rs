//! Figures from the kernel and from the servers' own metrics. None is serin's word.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};

/// `USER_HZ`, which is the same on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

/// A line of `/proc/<pid>/status`, such as `VmRSS`, in MiB.
pub(crate) fn memory(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = line.and_then(|line| line.split_whitespace().nth(1));
    Ok(kib.context("serin has ended")?.parse::<f64>()? / 1024.0)
}

/// The sum of the series of `metric` whose labels hold each of `parts`.
pub(crate) fn total(page: &str, metric: &str, parts: &[&str]) -> f64 {
    let series = page.lines().filter_map(|line| line.strip_prefix(metric));
    let wanted = series.filter(|rest| rest.starts_with(['{', ' ']));
    let wanted = wanted.filter(|rest| parts.iter().all(|part| rest.contains(part)));
    let values = wanted.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
    values.fold(0.0, |sum, value| sum + value)
}

/// The CPU seconds that the machine, this process and each of its children have used.
pub(crate) struct Cpu {
    at: Instant,
    machine: f64,
    by_program: BTreeMap<String, f64>,
}

impl Cpu {
    pub(crate) fn read(serin: u32) -> Result<Self> {
        let me = std::process::id().to_string();
        let mut by_program = BTreeMap::new();
        for entry in fs::read_dir("/proc")? {
            // Not every entry is a process, and a process may end meanwhile.
            let stat = fs::read_to_string(entry?.path().join("stat")).unwrap_or_default();
            let Some(((pid, name), fields)) = (stat.rsplit_once(") "))
                .and_then(|(head, fields)| Some((head.split_once(" (")?, fields)))
            else {
                continue;
            };
            let fields = Vec::from_iter(fields.split(' '));
            let name = match name {
                _ if pid == serin.to_string() => "serin",
                _ if pid == me => "the benchmark",
                "kube-apiserver" | "etcd" | "prometheus" if fields[1] == me => name,
                _ => continue,
            };
            by_program.insert(name.to_owned(), seconds(&fields[11..13])?);
        }
        let stat = fs::read_to_string("/proc/stat")?;
        let fields = Vec::from_iter(stat.split_whitespace().take(9));
        Ok(Self {
            at: Instant::now(),
            // All but idle and iowait.
            machine: seconds(&fields[1..4])? + seconds(&fields[6..9])?,
            by_program,
        })
    }

    /// The seconds a minute that `program` has used since `earlier`.
    pub(crate) fn rate(&self, earlier: &Self, program: &str) -> f64 {
        let used = |cpu: &Self| cpu.by_program.get(program).copied().unwrap_or(f64::NAN);
        (used(self) - used(earlier)) / self.minutes_since(earlier)
    }

    /// Where the rest of the machine's CPU went since `earlier`, in seconds a minute.
    pub(crate) fn describe(&self, earlier: &Self) -> String {
        let mut rest = (self.machine - earlier.machine) / self.minutes_since(earlier);
        let mut parts = Vec::new();
        for program in self.by_program.keys() {
            let rate = self.rate(earlier, program);
            rest -= rate;
            parts.extend((program != "serin").then(|| format!("{program} {rate:.0}")));
        }
        format!("{}, all else {:.0}", parts.join(", "), rest.max(0.0))
    }

    fn minutes_since(&self, earlier: &Self) -> f64 {
        (self.at - earlier.at).as_secs_f64() / 60.0
    }
}

fn seconds(ticks: &[&str]) -> Result<f64> {
    let ticks = ticks.iter().map(|text| text.parse::<f64>());
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}
