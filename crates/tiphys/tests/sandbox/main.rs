//! Tests of the `tiphys` binary against a real Argo CD, a module for each topic.
//!
//! They are one binary so that they link once and can share API servers.

pub mod support;

mod adoption;
mod commands;
mod commands_on_stock;
mod confinement;
mod cost;
mod deletion;
mod deployed;
mod differential;
mod failures;
mod hydrator;
mod incidents;
mod metrics;
mod newer;
mod ownership;
mod page;
mod placement;
mod prunes;
mod repositories;
mod stock_cli;
mod syncs;
