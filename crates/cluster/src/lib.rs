//! Connections to Kubernetes, discovery, the live cache and apply.
