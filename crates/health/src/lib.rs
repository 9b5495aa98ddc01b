//! The health of one object and of an Application.
