//! The resource tree that the Argo CD UI shows.
