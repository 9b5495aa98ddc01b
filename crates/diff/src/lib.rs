//! Whether a live object differs from its target, and the patch that mends it.
