//! What one replica is given in place of real servers: the world, through latency, rate limits and
//! troubles. They are for time and interleavings. What a real server answers is tested on the sandbox.

mod cache;
mod leases;
mod link;
mod outside;
mod view;

pub use link::Link;
