//! Runs the ownership protocol against the hub's Leases.
