//! Sends notices to the webhook, in order and in the background, so that a slow one holds up no node.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::maintenance::api::webhook::Webhook;
use crate::maintenance::report::Notice;
use crate::observe::web::{self, WebError};

const QUEUE_LENGTH: usize = 256;
/// Before each attempt. The cluster's DNS may be down with the node that the notice is about.
const PAUSES: [Duration; 4] = [Duration::ZERO, Duration::from_secs(2), Duration::from_secs(15), Duration::from_mins(1)];
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Notifier {
    queue: mpsc::Sender<(Notice, Timestamp)>,
    sender: JoinHandle<()>,
}

#[derive(Debug, thiserror::Error)]
enum SendError {
    #[error(transparent)]
    Web(#[from] WebError),
    #[error("Slack says: {0:.100}")]
    Slack(String),
}

impl Notifier {
    pub fn start(webhook: Webhook) -> Self {
        let (queue, mut notices) = mpsc::channel::<(Notice, Timestamp)>(QUEUE_LENGTH);
        let sender = tokio::spawn(async move {
            while let Some((notice, time)) = notices.recv().await {
                deliver(&webhook, &body(&webhook, &notice, time)).await;
            }
        });
        Self { queue, sender }
    }

    pub fn send(&self, notice: Notice) {
        if self.queue.try_send((notice, Timestamp::now())).is_err() {
            tracing::warn!("a notice is dropped, since the webhook has yet to take {QUEUE_LENGTH} others");
        }
    }

    /// Gives the notices that are queued a moment to go out.
    pub async fn finish(self) {
        drop(self.queue);
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.sender).await;
    }
}

async fn deliver(webhook: &Webhook, body: &Value) {
    for pause in PAUSES {
        tokio::time::sleep(pause).await;
        match post(webhook, body).await {
            Ok(()) => return,
            Err(error) => tracing::warn!("cannot send a notice to the webhook: {error}"),
        }
    }
}

async fn post(webhook: &Webhook, body: &Value) -> Result<(), SendError> {
    let request = web::request(Method::POST, webhook.url.clone())?;
    let mut request = request.header(http::header::CONTENT_TYPE, "application/json").body(body.to_string());
    if let Some(token) = webhook.slack.as_ref().and_then(|slack| slack.token.as_ref()) {
        request = request.bearer_auth(token);
    }
    let response = request.send().await.map_err(WebError::from)?;
    if !response.status().is_success() {
        return Err(WebError::Status(response.status()).into());
    }
    // Slack's API reports a failure with HTTP 200.
    let answer: Value = serde_json::from_slice(&web::body(response).await?).unwrap_or_default();
    match answer.get("error").and_then(Value::as_str).filter(|_| webhook.slack.is_some()) {
        Some(error) => Err(SendError::Slack(error.to_owned())),
        None => Ok(()),
    }
}

/// `text` is the field that Slack and the services like it show. Its markup is escaped, so no message can mention anybody.
fn body(webhook: &Webhook, Notice { kind, node, message }: &Notice, time: Timestamp) -> Value {
    let text = message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let Some(slack) = &webhook.slack else {
        return json!({"event": kind, "node": node, "message": message, "text": text, "time": format!("{time:.0}")});
    };
    let fields = [("text", Some(&text)), ("channel", slack.channel.as_ref()), ("username", slack.username.as_ref())];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::maintenance::report::NoticeKind;

    #[test]
    fn a_message_stays_text_in_slack() {
        let notice = Notice { kind: NoticeKind::Trouble, node: None, message: "<!channel> & \"a\"".into() };
        let sent = body(&Webhook::parse("slack://bot@a/b/c").unwrap(), &notice, Timestamp::UNIX_EPOCH);
        assert_eq!(sent, json!({"text": "&lt;!channel&gt; &amp; \"a\"", "username": "bot"}));
    }
}
