//! Argo CD's data: Applications, projects, Secrets, settings and tracking.
