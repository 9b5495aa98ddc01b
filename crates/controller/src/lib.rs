//! The queues and the loop that refresh, sync and delete Applications.
