//! The ownership protocol as a state machine, placement, and their simulator.
