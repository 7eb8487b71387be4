//! A connection to one member.

use std::fmt;
use std::time::Duration;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic_prost::ProstCodec;

use crate::error::root_cause;
use crate::{Alarm, Error, Hash, Member, MemberId, Status, wire};

/// Certificates and key, as PEM.
#[derive(Clone)]
pub struct Tls {
    pub ca: String,
    pub certificate: String,
    pub key: String,
    /// The name to expect in the member's certificate, when it is dialled by address or through a tunnel.
    pub server_name: Option<String>,
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("server_name", &self.server_name).finish_non_exhaustive()
    }
}

/// Connects on the first call, and again after a connection breaks. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    deadline: Duration,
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
                endpoint.tls_config(tls_config(tls)).map_err(|error| Error::InvalidTls(root_cause(&error)))?
            }
            (Some("http"), Some(_)) => return Err(invalid("certificates were given, so use https://")),
            (Some("https"), None) => return Err(invalid("https:// needs a CA, a client certificate and its key")),
            _ => return Err(malformed()),
        };
        // Without pings, a connection to a machine that lost power would be reused until TCP gives up.
        let endpoint = endpoint.http2_keep_alive_interval(Duration::from_secs(10)).keep_alive_timeout(deadline);
        Ok(Self { channel: endpoint.connect_timeout(deadline).connect_lazy(), deadline })
    }

    /// The same connection, with another bound on each call.
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { channel: self.channel.clone(), deadline }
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
        self.order(wire::MEMBER_ADD, wire::MemberAddRequest { peer_urls: vec![peer_url.to_owned()], is_learner }).await
    }

    /// Refused until the learner has nearly caught up.
    pub async fn promote_member(&self, learner: MemberId) -> Result<(), Error> {
        self.order(wire::MEMBER_PROMOTE, wire::MemberRequest { id: learner.0 }).await
    }

    pub async fn remove_member(&self, member: MemberId) -> Result<(), Error> {
        self.order(wire::MEMBER_REMOVE, wire::MemberRequest { id: member.0 }).await
    }

    pub async fn disarm(&self, alarm: Alarm) -> Result<(), Error> {
        self.order(wire::ALARM, alarm.to_wire(wire::ALARM_DEACTIVATE)).await
    }

    /// Rewrites this member's database file. The member serves nobody meanwhile.
    pub async fn defragment(&self) -> Result<(), Error> {
        self.order(wire::DEFRAGMENT, wire::Empty {}).await
    }

    /// Drops the history before `revision`, and returns when this member has done so.
    pub async fn compact(&self, revision: i64) -> Result<(), Error> {
        self.order(wire::COMPACT, wire::CompactionRequest { revision, physical: true }).await
    }

    /// Whether compaction has left this revision readable.
    pub async fn has_revision(&self, revision: i64) -> Result<bool, Error> {
        let request = wire::RangeRequest { key: b"health".to_vec(), revision, ..Default::default() };
        match self.order(wire::RANGE, request).await {
            Err(error) if error.says("has been compacted") => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Asks to log in as nobody, since only etcd 3.5 has a call for this. Needs a quorum.
    pub async fn has_authentication(&self) -> Result<bool, Error> {
        match self.order(wire::AUTHENTICATE, wire::Empty {}).await {
            Err(error) if error.says("authentication is not enabled") => Ok(false),
            Err(error) if error.is_transient() => Err(error),
            _ => Ok(true),
        }
    }

    /// As of this member's latest revision. Needs etcd 3.3.
    pub async fn hash(&self) -> Result<Hash, Error> {
        let wire::HashKvResponse { header, hash, compact_revision } =
            self.call(wire::HASH_KV, tonic::Request::new(wire::Empty {})).await?;
        Ok(Hash { revision: header.unwrap_or_default().revision, compact_revision, hash })
    }

    pub async fn put(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.order(wire::PUT, wire::PutRequest { key: key.into(), value: value.into() }).await
    }

    /// The keys from `first` up to, and without, `end`.
    pub async fn keys(&self, first: &str, end: &str) -> Result<Vec<String>, Error> {
        let request = wire::RangeRequest { key: first.into(), range_end: end.into(), revision: 0, keys_only: true };
        let reply: wire::RangeResponse = self.call(wire::RANGE, needing_leader(request)).await?;
        Ok(reply.kvs.iter().map(|entry| String::from_utf8_lossy(&entry.key).into_owned()).collect())
    }

    /// This member's database, followed by its SHA-256. Needs no quorum.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let (request, path) = (tonic::Request::new(wire::Empty {}), PathAndQuery::from_static(wire::SNAPSHOT));
        let call = async { Ok(self.ready().await?.server_streaming(request, path, ProstCodec::default()).await?) };
        Ok(Snapshot { pieces: with_timeout(self.deadline, call).await?.into_inner(), deadline: self.deadline })
    }

    /// A call whose reply says nothing but that it worked.
    async fn order(&self, path: &'static str, request: impl Message + 'static) -> Result<(), Error> {
        self.call(path, tonic::Request::new(request)).await.map(|wire::Empty {}| ())
    }

    async fn call<Request, Reply>(&self, path: &'static str, request: tonic::Request<Request>) -> Result<Reply, Error>
    where
        Request: Message + 'static,
        Reply: Message + Default + 'static,
    {
        let path = PathAndQuery::from_static(path);
        let call = async { Ok(self.ready().await?.unary(request, path, ProstCodec::default()).await?.into_inner()) };
        with_timeout(self.deadline, call).await
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Error> {
        let mut grpc = Grpc::new(self.channel.clone());
        grpc.ready().await.map_err(|error| Error::Unreachable(root_cause(&error)))?;
        Ok(grpc)
    }
}

/// A snapshot on its way. The client's deadline bounds the wait for each piece.
pub struct Snapshot {
    pieces: tonic::Streaming<wire::SnapshotResponse>,
    deadline: Duration,
}

impl Snapshot {
    pub async fn next_piece(&mut self) -> Result<Option<Vec<u8>>, Error> {
        with_timeout(self.deadline, async { Ok(self.pieces.message().await?.map(|piece| piece.blob)) }).await
    }
}

async fn with_timeout<T>(deadline: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(deadline, call).await.unwrap_or(Err(Error::TimedOut(deadline)))
}

/// A member that knows it has no leader then says so at once, instead of waiting for one.
fn needing_leader<T>(message: T) -> tonic::Request<T> {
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
