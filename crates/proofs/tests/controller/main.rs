//! The controller simulator's stories: those told by hand, and the seeded ones that CI runs. `TIPHYS_TRACE=1` prints their course.

mod availability;
mod clusters;
mod commits;
mod listing;
mod load;
mod outages;
mod prunes;
mod rest;
mod seeded;
mod sharing;
mod waits;
