//! Reports what happens to an object, as an Event and in the log.

use k8s_openapi::api::core::v1::{self as core, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::runtime::events::{Event, EventType, Recorder, Reporter};

use crate::write::Writer;

/// The API server refuses a longer note.
const LONGEST_NOTE: usize = 1024;

#[derive(Clone)]
pub struct Events {
    client: kube::Client,
    reporter: Reporter,
    writer: Writer,
}

impl Events {
    pub fn new(client: kube::Client, controller: &str, writer: Writer) -> Self {
        Self { client, reporter: controller.into(), writer }
    }

    /// Call it when the warning is new, such as when a condition changes: a restart must not repeat it.
    pub async fn warn(&self, object: &ObjectReference, reason: &str, message: &str) {
        tracing::warn!("{}: {reason}: {message}", subject(object));
        self.publish(EventType::Warning, object, reason, message).await;
    }

    /// A step that was taken as planned.
    pub async fn inform(&self, object: &ObjectReference, reason: &str, message: &str) {
        tracing::info!("{}: {reason}: {message}", subject(object));
        self.publish(EventType::Normal, object, reason, message).await;
    }

    async fn publish(&self, type_: EventType, object: &ObjectReference, reason: &str, message: &str) {
        let note = message.get(..message.floor_char_boundary(LONGEST_NOTE)).map(str::to_owned);
        let (reason, action) = (reason.to_owned(), "Reconcile".to_owned());
        let event = Event { type_, reason, note, action, secondary: None };
        // A recorder that is kept would fold a new message into the old Event of the same reason.
        let recorder = Recorder::new(self.client.clone(), self.reporter.clone());
        let what = format!("an Event on {}: {}", subject(object), event.reason);
        let publish = async {
            match recorder.publish(&event, object).await {
                // The old tools' roles lack the newer group, and so does Kubernetes before 1.19.
                Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {
                    self.publish_in_core_group(&event, object).await
                }
                result => result,
            }
        };
        if let Err(error) = self.writer.write("events", "create", &what, publish).await {
            tracing::warn!("cannot create {what}: {error}");
        }
    }

    /// The old tools' roles allow Events in the core group only.
    async fn publish_in_core_group(&self, event: &Event, object: &ObjectReference) -> kube::Result<()> {
        let now = Some(Time(jiff::Timestamp::now()));
        let generate_name = Some(format!("{}.", object.name.as_deref().unwrap_or_default()));
        let event = core::Event {
            metadata: ObjectMeta { generate_name, ..ObjectMeta::default() },
            involved_object: object.clone(),
            type_: Some(format!("{:?}", event.type_)),
            reason: Some(event.reason.clone()),
            message: event.note.clone(),
            source: Some(core::EventSource { component: Some(self.reporter.controller.clone()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..core::Event::default()
        };
        let events = Api::namespaced(self.client.clone(), object.namespace.as_deref().unwrap_or("default"));
        events.create(&PostParams::default(), &event).await.map(drop)
    }
}

fn subject(object: &ObjectReference) -> String {
    let path = [&object.namespace, &object.name].into_iter().flatten().cloned().collect::<Vec<_>>().join("/");
    format!("{} {path}", object.kind.as_deref().unwrap_or_default())
}
