//! Kubernetes Events: logged at once, and sent when nothing more important waits.

use std::collections::VecDeque;
use std::sync::Arc;

use chrono::{SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::config::{Config, ConfigKey};
use super::server::Server;
use crate::api::Time;
use crate::targets::{Patch, Watched};

const MAX_WAITING: usize = 4096;
const MAX_IN_FLIGHT: usize = 4;
const MAX_NOTE_BYTES: usize = 1024;
/// What a name of 253 characters leaves beside the time.
const MAX_PREFIX_BYTES: usize = 236;

#[derive(Default)]
pub(super) struct Events {
    waiting: VecDeque<Note>,
    sending: JoinSet<()>,
    last_at: Time,
}

struct Note {
    key: ConfigKey,
    uid: Arc<str>,
    warning: bool,
    reason: String,
    message: String,
    at: Time,
}

impl Events {
    pub fn add(
        &mut self,
        key: &ConfigKey,
        uid: &Arc<str>,
        warning: bool,
        reason: &str,
        text: &str,
    ) {
        if warning {
            warn!(config = %key, reason, "{text}");
        } else {
            info!(config = %key, reason, "{text}");
        }
        if self.waiting.len() >= MAX_WAITING
            && let Some(oldest) = self.waiting.pop_front()
        {
            warn!(config = %oldest.key, reason = oldest.reason, "dropped an Event: too many wait");
        }
        // The time is the name, so it must differ, and kubectl lists by it.
        self.last_at = Utc::now().max(self.last_at + TimeDelta::nanoseconds(1));
        self.waiting.push_back(Note {
            key: key.clone(),
            uid: Arc::clone(uid),
            warning,
            reason: reason.to_owned(),
            message: cut(text, MAX_NOTE_BYTES).to_owned(),
            at: self.last_at,
        });
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn send(&mut self, server: &Server) {
        while self.sending.len() < MAX_IN_FLIGHT
            && let Some(note) = self.waiting.pop_front()
        {
            let server = server.clone();
            self.sending.spawn(async move {
                let path = format!("/api/v1/namespaces/{}/events", note.key.namespace);
                if let Err(error) = server.create(&path, note.manifest()).await {
                    warn!(config = %note.key, "cannot create an Event: {error}");
                }
            });
        }
    }

    /// Waits until one has been sent; none if none is on its way.
    pub async fn sent(&mut self) -> Option<()> {
        self.sending.join_next().await.map(drop)
    }
}

impl Note {
    fn manifest(&self) -> Value {
        let prefix = cut(&self.key.name, MAX_PREFIX_BYTES).trim_end_matches(['.', '-']);
        let nanos = self.at.timestamp_nanos_opt().unwrap_or_default();
        let at = self.at.to_rfc3339_opts(SecondsFormat::Secs, true);
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{prefix}.{nanos:x}")},
            "involvedObject": {
                "apiVersion": Config::kind().api_version(),
                "kind": Config::kind().name,
                "namespace": self.key.namespace,
                "name": self.key.name,
                "uid": self.uid,
            },
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": {"component": Patch::MANAGER},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        })
    }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
