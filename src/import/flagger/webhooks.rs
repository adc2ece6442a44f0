//! Flagger's webhooks and alerts as hooks and notifications.

use serde_json::json;

use super::{Draft, Fields, ImportError};
use crate::api::{HookPoint, MAX_DESTINATIONS, MAX_HOOK_TIMEOUT, MAX_HOOKS, parse_duration};
use crate::text::excerpt;
use crate::traffic::is_dns_label;

const LEFT_OUT: &[(&str, &str)] = &[
    (
        "retries",
        "serin calls a hook until it answers, within maxIterations",
    ),
    ("disableTLS", "serin always verifies certificates"),
];

impl Draft {
    pub(super) fn webhooks(&mut self, analysis: &mut Fields) -> Result<(), ImportError> {
        for mut webhook in analysis.objects("webhooks")? {
            let metadata = webhook.take("metadata");
            let point = match point(webhook.text("type")?.as_deref().unwrap_or("rollout")) {
                Ok(_) if metadata.is_some_and(|metadata| metadata != json!({})) => Err(
                    "it depends on metadata, as Flagger's load tester does, and serin sends none",
                ),
                Ok(_) if self.len("hooks") == MAX_HOOKS => Err("serin takes no more hooks"),
                point => point,
            };
            match point {
                Ok((when, change)) => self.hook(webhook, when, change)?,
                Err(reason) => self.note(&webhook, "", format!("not carried over: {reason}")),
            }
        }
        Ok(())
    }

    fn hook(
        &mut self,
        mut webhook: Fields,
        when: HookPoint,
        change: &str,
    ) -> Result<(), ImportError> {
        let message = format!(
            "becomes {when:?}{change}; it gets serin's payload, and must be a Service in this \
             namespace unless the operator allows more"
        );
        self.note(&webhook, "", message);
        let name = webhook.required_text("name")?;
        let mut timeout = webhook.text("timeout")?;
        let length = timeout.as_deref().map(parse_duration).transpose();
        if length.map_err(|error| webhook.error("timeout", error))? > Some(MAX_HOOK_TIMEOUT) {
            self.note(
                &webhook,
                "timeout",
                "becomes 5m, the most that serin waits for one call",
            );
            timeout = Some("5m".to_owned());
        }
        let hook = json!({
            "name": self.name_in("hooks", &webhook, &name),
            "when": when,
            "url": webhook.required_text("url")?,
            "timeout": timeout.as_deref().unwrap_or("10s"),
        });
        self.push("hooks", hook);
        webhook.leave_out(LEFT_OUT, &mut self.notes);
        webhook.finish(&mut self.notes);
        Ok(())
    }

    pub(super) fn alerts(&mut self, analysis: &mut Fields) -> Result<(), ImportError> {
        for mut alert in analysis.objects("alerts")? {
            let name = alert
                .required_object("providerRef")?
                .required_text("name")?;
            let listed = self.spec["notify"].as_array();
            let is_listed = listed.is_some_and(|listed| listed.contains(&json!(name)));
            let message = if is_listed
                || (is_dns_label(&name) && self.len("notify") < MAX_DESTINATIONS)
            {
                if !is_listed {
                    self.push("notify", json!(name));
                }
                format!(
                    "becomes notify: [{name}], whatever the severity; give the operator a destination of that name"
                )
            } else {
                format!("not carried over: notify cannot take {}", excerpt(&name))
            };
            self.note(&alert, "", message);
        }
        Ok(())
    }
}

/// Where a type of webhook goes and how its timing changes, or why it has no place.
fn point(kind: &str) -> Result<(HookPoint, &'static str), &'static str> {
    match kind {
        "pre-rollout" => Ok((HookPoint::BeforeRollout, "")),
        "rollout" => Ok((
            HookPoint::BeforeStep,
            ", called once a step and not once an interval",
        )),
        "confirm-rollout" | "confirm-traffic-increase" | "confirm-promotion" => Err(
            "Flagger's gates answer 403 to say wait, which would fail the release; give a step \
             `approval: true` and use `serin approve`",
        ),
        "post-rollout" => Ok((HookPoint::AfterRollout, "")),
        "rollback" => Err("use `serin abort`"),
        "event" => Err("use notify, with a CloudEvents destination"),
        _ => Err("its type is not one of Flagger's"),
    }
}
