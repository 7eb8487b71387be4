//! A connection to one member.

use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic_prost::ProstCodec;

use crate::socket::Socket;
use crate::{Alarm, Cause, Error, Hash, Login, Member, MemberId, Status, Tls, wire};

/// A member may be a tenant's, so no reply is without a limit.
pub(crate) const USUAL_REPLY_BYTES: usize = 4 << 20;
/// For replies with values in them. etcd advises requests of at most 10 MiB.
pub(crate) const LARGE_REPLY_BYTES: usize = 32 << 20;

/// Connects on the first call, and again after a connection breaks. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    pub(crate) socket: Arc<Socket>,
    login: Option<Login>,
    pub(crate) deadline: Duration,
    reply_bytes: usize,
}

impl Client {
    /// `deadline` bounds each call, connecting included. Needs a Tokio runtime.
    pub fn new(url: &str, tls: Option<&Tls>, deadline: Duration) -> Result<Self, Error> {
        let invalid = |remedy| Error::InvalidEndpoint { url: url.to_owned(), remedy };
        let malformed = || invalid("write it as https://HOST:PORT");
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| malformed())?;
        let endpoint = match (endpoint.uri().scheme_str(), tls) {
            (Some("http"), None) => endpoint,
            (Some("https"), Some(tls)) => {
                endpoint.tls_config(tls_config(tls)).map_err(|error| Error::InvalidTls(Cause::new(error)))?
            }
            (Some("http"), Some(_)) => return Err(invalid("certificates were given, so use https://")),
            (Some("https"), None) => return Err(invalid("https:// needs a CA, a client certificate and its key")),
            _ => return Err(malformed()),
        };
        // Without pings, a connection to a machine that lost power would be reused until TCP gives up.
        let endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(10)).keep_alive_timeout(deadline);
        let socket = Arc::new(Socket::new(endpoint.uri(), tls));
        Ok(Self {
            channel: endpoint.connect_timeout(deadline).connect_lazy(),
            socket,
            login: None,
            deadline,
            reply_bytes: USUAL_REPLY_BYTES,
        })
    }

    /// The same connection, with another bound on each call.
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    pub(crate) fn for_large_replies(&self) -> Self {
        Self { reply_bytes: LARGE_REPLY_BYTES, ..self.clone() }
    }

    /// The same connection as another user. It logs in only when etcd denies a call, which needs a quorum.
    pub fn with_login(&self, login: Option<Login>) -> Self {
        Self { login, ..self.clone() }
    }

    pub async fn status(&self) -> Result<Status, Error> {
        let reply = self.call(wire::STATUS, tonic::Request::new(wire::Empty {})).await?;
        Status::from_wire(reply).ok_or_else(|| Error::Refused("its status has no header".to_owned()))
    }

    /// The members as this one knows them, also without a quorum.
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        let reply: wire::MemberListResponse = self.call(wire::MEMBER_LIST, tonic::Request::new(wire::Empty {})).await?;
        Ok(reply.members.into_iter().map(Member::from).collect())
    }

    /// The alarms of the whole cluster. Needs a quorum.
    pub async fn alarms(&self) -> Result<Vec<Alarm>, Error> {
        let reply: wire::AlarmResponse = self.call(wire::ALARM, needing_leader(wire::Empty {})).await?;
        Ok(reply.alarms.iter().filter_map(Alarm::from_wire).collect())
    }

    /// A linearizable read: it succeeds only if this member is in touch with a quorum and has caught up with it.
    pub async fn check_health(&self) -> Result<(), Error> {
        let request = needing_leader(wire::RangeRequest { key: b"health".to_vec(), ..Default::default() });
        self.call(wire::RANGE, request).await.map(|wire::Empty {}| ())
    }

    /// Hands leadership to `target`, and returns when it leads. Ask the leader. Needs etcd 3.3.
    pub async fn move_leader(&self, target: MemberId) -> Result<(), Error> {
        let request = tonic::Request::new(wire::MoveLeaderRequest { target_id: target.0 });
        self.call(wire::MOVE_LEADER, request).await.map(|wire::Empty {}| ())
    }

    /// Before 3.4 etcd ignores `is_learner`, and adds a voter.
    pub async fn add_member(&self, peer_url: &str, is_learner: bool) -> Result<(), Error> {
        self.execute(wire::MEMBER_ADD, wire::MemberAddRequest { peer_urls: vec![peer_url.to_owned()], is_learner })
            .await
    }

    /// Refused until the learner has nearly caught up.
    pub async fn promote_member(&self, learner: MemberId) -> Result<(), Error> {
        self.execute(wire::MEMBER_PROMOTE, wire::MemberRequest { id: learner.0 }).await
    }

    pub async fn remove_member(&self, member: MemberId) -> Result<(), Error> {
        self.execute(wire::MEMBER_REMOVE, wire::MemberRequest { id: member.0 }).await
    }

    pub async fn disarm(&self, alarm: Alarm) -> Result<(), Error> {
        self.execute(wire::ALARM, alarm.to_wire(wire::ALARM_DEACTIVATE)).await
    }

    /// Rewrites this member's database file. The member serves nobody meanwhile.
    pub async fn defragment(&self) -> Result<(), Error> {
        self.execute(wire::DEFRAGMENT, wire::Empty {}).await
    }

    /// Drops the history before `revision`, and returns when this member has done so.
    pub async fn compact(&self, revision: i64) -> Result<(), Error> {
        self.execute(wire::COMPACT, wire::CompactionRequest { revision, physical: true }).await
    }

    /// Whether compaction has left this revision readable.
    pub async fn has_revision(&self, revision: i64) -> Result<bool, Error> {
        let request = wire::RangeRequest { key: b"health".to_vec(), revision, ..Default::default() };
        match self.execute(wire::RANGE, request).await {
            Err(Error::Compacted) => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Asks to log in as nobody, since only etcd 3.5 has a call for this. Needs a quorum.
    pub async fn has_authentication(&self) -> Result<bool, Error> {
        match self.with_login(None).execute(wire::AUTHENTICATE, wire::Empty {}).await {
            Err(error) if error.says("authentication is not enabled") => Ok(false),
            Err(error) if error.is_transient() => Err(error),
            _ => Ok(true),
        }
    }

    /// Fails with a denial unless the caller may take snapshots and change members. Needs etcd 3.3, and no quorum.
    pub async fn check_root_role(&self) -> Result<(), Error> {
        // etcd checks the role first, and then rejects this revision without hashing anything.
        match self.execute(wire::HASH_KV, wire::HashKvRequest { revision: i64::MAX }).await {
            Err(error) if error.says("future revision") => Ok(()),
            result => result,
        }
    }

    /// Whether the member serves the v2 API and has anything there, which no snapshot holds. Needs no quorum.
    ///
    /// etcd lists no name that begins with `_`, so a store with only those at its top counts as empty.
    pub async fn has_v2_keys(&self) -> Result<bool, Error> {
        match with_timeout(self.deadline, self.socket.get("/v2/keys/", 4096)).await? {
            (200, reply) if reply.contains(r#""nodes":["#) => Ok(true),
            (200, reply) if reply.contains(r#""dir":true}}"#) => Ok(false),
            (404, _) => Ok(false),
            // Somebody has set up v2's own users, so the store is in use.
            (401, _) => Ok(true),
            (status, _) => Err(Error::Refused(format!("its v2 API gave no listing (HTTP status {status})"))),
        }
    }

    /// As of this member's latest revision. Needs etcd 3.3.
    pub async fn hash(&self) -> Result<Hash, Error> {
        let wire::HashKvResponse { header, hash, compact_revision } =
            self.call(wire::HASH_KV, tonic::Request::new(wire::Empty {})).await?;
        Ok(Hash { revision: header.unwrap_or_default().revision, compact_revision, hash })
    }

    pub async fn put(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.execute(wire::PUT, wire::PutRequest { key: key.into(), value: value.into(), lease: 0 }).await
    }

    /// The keys from `first` up to, and without, `end`.
    pub async fn keys(&self, first: &str, end: &str) -> Result<Vec<String>, Error> {
        let request =
            wire::RangeRequest { key: first.into(), range_end: end.into(), keys_only: true, ..Default::default() };
        let reply: wire::RangeResponse = self.call(wire::RANGE, needing_leader(request)).await?;
        Ok(reply.kvs.iter().map(|entry| String::from_utf8_lossy(&entry.key).into_owned()).collect())
    }

    /// This member's database, followed by its SHA-256. Needs no quorum.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let begin = |request| async {
            let path = PathAndQuery::from_static(wire::SNAPSHOT);
            let mut stream =
                self.ready().await?.server_streaming(request, path, ProstCodec::default()).await?.into_inner();
            // A denial may come in place of the first message.
            let first: Option<wire::SnapshotResponse> = stream.message().await?;
            Ok(Snapshot { first: first.map(|first| first.blob), stream, deadline: self.deadline })
        };
        self.send_logged_in(tonic::Request::new(wire::Empty {}), begin).await
    }

    /// A call whose reply says nothing but that it worked.
    pub(crate) async fn execute(
        &self,
        path: &'static str,
        request: impl Message + Clone + 'static,
    ) -> Result<(), Error> {
        self.call(path, tonic::Request::new(request)).await.map(|wire::Empty {}| ())
    }

    pub(crate) async fn call<Request, Reply>(
        &self,
        path: &'static str,
        request: tonic::Request<Request>,
    ) -> Result<Reply, Error>
    where
        Request: Message + Clone + 'static,
        Reply: Message + Default + 'static,
    {
        self.send_logged_in(request, |request| self.unary(path, request)).await
    }

    async fn unary<Request, Reply>(&self, path: &'static str, request: tonic::Request<Request>) -> Result<Reply, Error>
    where
        Request: Message + 'static,
        Reply: Message + Default + 'static,
    {
        let path = PathAndQuery::from_static(path);
        Ok(self.ready().await?.unary(request, path, ProstCodec::default()).await?.into_inner())
    }

    /// Sends the request, and once more after a login if that may help. A call that was denied has changed nothing.
    pub(crate) async fn send_logged_in<Request: Clone, Reply, Sending: Future<Output = Result<Reply, Error>>>(
        &self,
        request: tonic::Request<Request>,
        send: impl Fn(tonic::Request<Request>) -> Sending,
    ) -> Result<Reply, Error> {
        let Some(login) = &self.login else { return self.finish(send(request)).await };
        let with_token = || {
            let mut metadata = request.metadata().clone();
            login.token().map(|token| metadata.insert("token", token));
            tonic::Request::from_parts(metadata, Default::default(), request.get_ref().clone())
        };
        let had_token = login.token().is_some();
        match self.finish(send(with_token())).await {
            Err(denial @ Error::Denied(_)) if !(had_token && denial.says("permission denied")) => login.set_token(None),
            result => return result,
        }
        match self.finish(self.unary(wire::AUTHENTICATE, needing_leader(login.request()))).await {
            Ok(wire::AuthenticateResponse { token }) => login.set_token(Some(&token)),
            Err(error) if error.says("authentication is not enabled") => {}
            Err(error) if error.is_access_denied() => return Err(error),
            // Whatever kept us from logging in, the member runs and has denied the call.
            Err(error) => return Err(Error::Denied(format!("it needs a user, and logging in failed: {error}"))),
        }
        self.finish(send(with_token())).await
    }

    /// Waits for a call until the deadline, and tells a rejected certificate from a broken connection.
    async fn finish<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let deadline = tokio::time::Instant::now() + self.deadline;
        let result = with_timeout(self.deadline, call).await;
        if matches!(result, Err(Error::Unreachable(_)))
            && let Ok(Some(why)) = tokio::time::timeout_at(deadline, Box::pin(self.socket.rejected_certificate())).await
        {
            return Err(Error::CertificateRejected(Cause::new(why)));
        }
        result
    }

    pub(crate) async fn ready(&self) -> Result<Grpc<Channel>, Error> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(self.reply_bytes);
        grpc.ready().await.map_err(|error| Error::Unreachable(Cause::new(error)))?;
        Ok(grpc)
    }
}

/// A snapshot on its way. The client's deadline bounds the wait for each piece.
pub struct Snapshot {
    first: Option<Vec<u8>>,
    stream: tonic::Streaming<wire::SnapshotResponse>,
    deadline: Duration,
}

impl Snapshot {
    pub async fn next_piece(&mut self) -> Result<Option<Vec<u8>>, Error> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        with_timeout(self.deadline, async { Ok(self.stream.message().await?.map(|piece| piece.blob)) }).await
    }
}

pub(crate) async fn with_timeout<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(deadline, call).await.unwrap_or(Err(Error::TimedOut(deadline)))
}

/// A member that knows it has no leader then says so at once, instead of waiting for one.
pub(crate) fn needing_leader<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
    request
}

fn tls_config(tls: &Tls) -> ClientTlsConfig {
    let config = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(&tls.ca))
        .identity(Identity::from_pem(&tls.certificate, &tls.key));
    match &tls.server_name {
        Some(name) => config.domain_name(name),
        None => config,
    }
}
