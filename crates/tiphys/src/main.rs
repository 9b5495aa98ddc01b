//! An Argo CD application controller whose sharding can be trusted.

fn main() {}
