//! A check that is a user's own query.

use std::sync::Arc;
use std::time::Duration;

use super::client::Purpose;
use super::feed::Turn;
use super::reply::ResultType;
use super::{Client, Error, Millis, Request, promql};
use crate::analysis::{CheckReading, QueryAnswer};
use crate::api::{QueryTemplate, Variable};

const KEPT_ANSWERS: usize = 6;
/// Two are enough to refuse an answer; the rest are for the message.
const KEPT_VALUES: usize = 10;

pub(super) struct QueryCheck {
    pub(super) promql: Arc<str>,
    answers: Vec<QueryAnswer>,
    error: Option<Error>,
    pub(super) turn: Turn,
}

impl QueryCheck {
    pub(super) fn new(template: &QueryTemplate, request: &Request) -> Self {
        let promql = template.render(|variable| {
            promql::escape(match variable {
                Variable::Canary => request.subscription.canary.as_str(),
                Variable::Stable => request.subscription.stable.as_str(),
                Variable::Namespace => &request.namespace,
                Variable::Target => &request.plan.target.name,
            })
        });
        Self {
            promql: promql.into(),
            answers: Vec::new(),
            error: None,
            turn: Turn::default(),
        }
    }

    pub(super) fn answered(&mut self, answer: Result<QueryAnswer, Error>) {
        self.error = answer.as_ref().err().cloned();
        self.answers.extend(answer);
        let surplus = self.answers.len().saturating_sub(KEPT_ANSWERS);
        self.answers.drain(..surplus);
    }

    pub(super) fn report(&self, now: Millis, timeout: Duration) -> Option<CheckReading> {
        let overdue = self.turn.is_overdue(now, timeout);
        match (self.error.clone()).or(overdue.then_some(Error::Timeout(timeout))) {
            Some(error) => Some(CheckReading::Unavailable(error.to_string())),
            None if self.answers.is_empty() => None,
            None => Some(CheckReading::Query(self.answers.clone())),
        }
    }
}

/// One value for each series. A native histogram is not a number.
pub(super) async fn ask(client: &Client, promql: &str, at: Millis) -> Result<Vec<f64>, Error> {
    let values = client.query(Purpose::Check, promql, Some(at), |reply| {
        let mut values = Vec::new();
        match reply.result_type {
            ResultType::Scalar => values.push(reply.scalar()?),
            ResultType::Vector => reply.each_row(ResultType::Vector, |row| {
                if values.len() < KEPT_VALUES {
                    values.push(row.value.map_or(f64::NAN, |point| point.value));
                }
            })?,
            ResultType::Matrix | ResultType::String => {
                let problem = "the query returns a range or a text: make it return one number";
                return Err(Error::Unusable(problem.to_owned()));
            }
        }
        Ok(values)
    });
    values.await
}
