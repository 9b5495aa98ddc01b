//! What reconciliations share with the task that renders other Applications for them.

use std::sync::Arc;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use parking_lot::Mutex;
use tiphys_client::Catalog;
use tiphys_reconcile::definitions::Definitions;
use tiphys_reconcile::prune::{Job, Ledger};
use tokio::sync::Notify;

pub(crate) struct Siblings {
    pub ledger: Mutex<Ledger>,
    /// The ledger has at most one job for each Application, which bounds this.
    pub orders: UnboundedSender<Order>,
    pub pending: Mutex<Option<UnboundedReceiver<Order>>>,
    pub idle: Notify,
}

pub(crate) struct Order {
    pub job: Job,
    pub definitions: Arc<Definitions>,
    pub catalog: Arc<Catalog>,
}

impl Siblings {
    pub fn new() -> Self {
        let (orders, pending) = unbounded();
        Self {
            ledger: Mutex::default(),
            orders,
            pending: Some(pending).into(),
            idle: Notify::new(),
        }
    }
}
