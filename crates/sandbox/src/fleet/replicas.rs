//! The controller's pods, as a StatefulSet or a Deployment would run them.

use std::ops::Deref;

use anyhow::Result;

use crate::controller::{Controller, ControllerBuilder};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    /// Pods have ordinals, and one ends before its replacement starts.
    StatefulSet,
    /// Dynamic mode. Pods have random names, and one ends after its replacement is ready.
    Deployment,
}

/// Dereferences to its pods.
pub struct Replicas {
    template: ControllerBuilder,
    workload: Workload,
    /// What a StatefulSet's pods are told, which scaling does not change.
    configured: usize,
    pods: Vec<Controller>,
}

impl Replicas {
    pub fn start(template: ControllerBuilder, workload: Workload, count: usize) -> Result<Self> {
        let mut replicas = Self {
            template,
            workload,
            configured: count,
            pods: Vec::new(),
        };
        replicas.scale(count)?;
        Ok(replicas)
    }

    /// Starts or stops the last pods, and touches no other.
    pub fn scale(&mut self, count: usize) -> Result<()> {
        if self.workload == Workload::Deployment {
            self.template.argo().set_deployment_replicas(count)?;
        }
        let surplus = self.pods.split_off(count.min(self.pods.len()));
        surplus.iter().for_each(|pod| pod.terminate());
        surplus
            .iter()
            .try_for_each(|pod| pod.wait_exit().map(drop))?;

        let first_new = self.pods.len();
        for index in first_new..count {
            let pod = self.spawn(index)?;
            // Stock's pods race to create the shard ConfigMap, and the losers exit.
            if self.workload == Workload::Deployment && self.template.is_stock() {
                pod.wait_ready()?;
            }
            self.pods.push(pod);
        }
        self.pods[first_new..]
            .iter()
            .try_for_each(|pod| pod.wait_ready())
    }

    /// Starts a new pod in place of one, and returns the old one in whatever state it is.
    pub fn replace(&mut self, index: usize) -> Result<Controller> {
        let pod = self.spawn(index)?;
        pod.wait_ready()?;
        Ok(std::mem::replace(&mut self.pods[index], pod))
    }

    /// Replaces one pod gracefully, and returns the old one, which has exited.
    pub fn restart(&mut self, index: usize) -> Result<Controller> {
        if self.workload == Workload::StatefulSet {
            self.pods[index].stop()?;
        }
        let old = self.replace(index)?;
        old.stop()?;
        Ok(old)
    }

    /// A rolling restart. Returns the old pods.
    pub fn roll(&mut self) -> Result<Vec<Controller>> {
        (0..self.pods.len())
            .rev()
            .map(|index| self.restart(index))
            .collect()
    }

    fn spawn(&self, index: usize) -> Result<Controller> {
        match self.workload {
            Workload::StatefulSet => self.template.clone().ordinal(index, self.configured),
            Workload::Deployment => self.template.clone().dynamic(),
        }
        .spawn()
    }
}

impl Deref for Replicas {
    type Target = [Controller];

    fn deref(&self) -> &[Controller] {
        &self.pods
    }
}
