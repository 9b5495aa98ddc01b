//! Turns an operation's stored state and observations into the next actions.
