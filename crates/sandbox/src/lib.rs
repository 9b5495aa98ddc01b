//! A real local Argo CD for the demo, tests and benchmarks.
