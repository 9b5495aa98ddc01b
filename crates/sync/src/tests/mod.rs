//! The decisions, run against a hub and a cluster held in memory.

mod automation;
mod deletion;
mod interruption;
mod lifecycle;
mod property;
mod reports;
mod reprieves;
mod safety;
mod setbacks;
mod stock_faults;
mod waves;
mod world;
