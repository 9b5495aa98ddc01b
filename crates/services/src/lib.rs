//! Clients for Argo CD's repo-server and Redis.
