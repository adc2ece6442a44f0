//! Rollouts on every kind of target.

mod access;
mod conformance;
mod elpio;
mod fission;
mod losers;
mod revoked;
mod routes;
mod subject;
mod traefik;
