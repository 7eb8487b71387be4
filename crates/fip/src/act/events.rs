//! Writes Events on nodes and Services.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::ObjectReference;
use stanchion_control::event::Events;
use stanchion_control::write::Writer;
use tokio::sync::{Mutex, mpsc};

use crate::api::event_reasons::NO_SERVER;
use crate::picture::Node;
use crate::plan::{ServiceUpdate, unsigned};

const EVENTS_QUEUED: usize = 64;

/// One line for the log, and an Event too if it is about a node.
pub struct LogEvent {
    pub node: Option<String>,
    pub is_warning: bool,
    pub reason: Cow<'static, str>,
    pub message: String,
}

impl LogEvent {
    pub fn warning(node: Option<&String>, reason: &'static str, message: String) -> Self {
        Self { node: node.cloned(), is_warning: true, reason: reason.into(), message }
    }
}

/// Events that have yet to be written. Nothing waits for them.
pub struct EventQueue {
    events: Events,
    sender: mpsc::Sender<(ObjectReference, LogEvent)>,
    queue: Mutex<mpsc::Receiver<(ObjectReference, LogEvent)>>,
}

impl EventQueue {
    pub fn new(client: kube::Client, writer: Writer) -> Self {
        let (sender, queue) = mpsc::channel(EVENTS_QUEUED);
        Self { events: Events::new(client, "stanchion-fip", writer), sender, queue: Mutex::new(queue) }
    }

    /// Without a node to put an Event on, the event is only logged.
    pub fn post(&self, event: LogEvent, node: Option<&Node>) {
        match node.zip(self.sender.try_reserve().ok()) {
            Some((node, slot)) => {
                let [api_version, kind, name, uid] =
                    ["v1", "Node", &node.name, &node.uid].map(|it| Some(it.to_owned()));
                slot.send((ObjectReference { api_version, kind, name, uid, ..ObjectReference::default() }, event));
            }
            // It is in the record, whose problems are logged when they appear.
            None if event.reason == NO_SERVER => {}
            None if event.is_warning => tracing::warn!("{}", event.message),
            None => tracing::info!("{}", event.message),
        }
    }

    /// Repeats the condition that was just written, if it is new. The condition remains if the queue is full.
    pub fn post_on_service(&self, update: &ServiceUpdate) {
        let Some(condition) = update.condition.as_ref().filter(|_| update.is_news) else { return };
        let [api_version, kind, namespace, name, uid] =
            ["v1", "Service", &update.namespace, &update.name, &update.uid].map(|it| Some(it.to_owned()));
        let service = ObjectReference { api_version, kind, namespace, name, uid, ..ObjectReference::default() };
        let (reason, message) = (condition.reason.clone().into(), unsigned(condition).to_owned());
        let _ =
            self.sender.try_send((service, LogEvent { node: None, is_warning: !condition.is_true(), reason, message }));
    }

    /// Sends Events until `end` resolves and none is left.
    pub async fn deliver(&self, end: impl Future<Output = ()>) {
        let (mut queue, mut end) = (self.queue.lock().await, std::pin::pin!(end));
        loop {
            let (object, event) = tokio::select! {
                biased;
                Some(next) = queue.recv() => next,
                () = &mut end => return,
            };
            if event.is_warning {
                self.events.warn(&object, &event.reason, &event.message).await;
            } else {
                self.events.inform(&object, &event.reason, &event.message).await;
            }
        }
    }
}
