//! Gives the controller threads of its own.
//!
//! A renewal of the Lease passes through several tasks. On a shared runtime each of them would wait behind every busy
//! queue, so that a backlog of large objects on a slow machine would cost the Lease.

use futures::FutureExt;
use kube::Client;
use kube::client::Body;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;
use tracing::{Instrument, Span};

/// Runs `work` on a new runtime until this future is dropped.
///
/// `work` gets a client that sends through `client` on the caller's runtime. The connections that it shares with the
/// Lease are then never served by a busy thread.
pub async fn on_own_runtime<F: Future<Output = ()>>(
    client: &Client,
    work: impl FnOnce(Client) -> F + Send + 'static,
) -> std::io::Result<()> {
    let (client, span) = (on_this_runtime(client.clone()), Span::current());
    let (_stop_on_drop, stopped) = oneshot::channel::<()>();
    let thread = tokio::task::spawn_blocking(move || {
        let runtime = Runtime::new()?;
        runtime.block_on(async {
            tokio::select! {
                _ = stopped => {}
                () = Box::pin(work(client)).instrument(span) => {}
            }
        });
        runtime.shutdown_background();
        Ok(())
    });
    thread.await?
}

fn on_this_runtime(client: Client) -> Client {
    let (runtime, namespace) = (Handle::current(), client.default_namespace().to_owned());
    let send = move |request: http::Request<Body>| {
        let client = client.clone();
        // Unlike a JoinHandle, this cancels the request when it is dropped.
        let (task, response) = async move { client.send(request).await }.remote_handle();
        runtime.spawn(task);
        response
    };
    Client::new(tower::service_fn(send), namespace)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    /// The test's runtime has one thread, which the work would block.
    #[tokio::test]
    async fn the_caller_runs_and_serves_requests_while_the_work_blocks_its_thread() {
        let caller = std::thread::current().id();
        let serve = move |_| async move {
            let is_caller = std::thread::current().id() == caller;
            Ok::<_, Infallible>(http::Response::new(Body::from(is_caller.to_string().into_bytes())))
        };
        let client = Client::new(tower::service_fn(serve), "default");
        let ((reply, replied), (unblock, unblocked)) = (oneshot::channel(), mpsc::channel());
        let work = async move |client: Client| {
            reply.send(client.request_text(http::Request::new(Vec::new())).await.unwrap()).unwrap();
            unblocked.recv_timeout(Duration::from_secs(60)).unwrap()
        };
        let renew = async {
            assert_eq!(replied.await.unwrap(), "true");
            unblock.send(()).unwrap();
        };
        tokio::join!(on_own_runtime(&client, work), renew).0.unwrap();
    }
}
