//! KubeFed's kinds, in the groups that are served and in the older ones.

mod federated;

use std::sync::LazyLock;

use serde_json::Value;
use stanchion_federation::api::cluster::ClusterSpec;
use stanchion_federation::api::config::{self, ReadyStatus, Settings};
use stanchion_federation::api::crd::Crd;
use stanchion_federation::api::dns::{IngressSpec, ServiceSpec};
use stanchion_federation::api::kind::ROLLOUT_POLICY;
use stanchion_federation::api::preference::PreferenceSpec;
use stanchion_federation::api::rollout::PolicySpec;
use stanchion_federation::api::type_config::{FEDERATED_GROUP, FEDERATED_VERSION, TypeSpec};
use stanchion_federation::api::{Invalid, Kind, Object, Spec, drop_nulls};
use stanchion_input::Document;

use super::Problem;
use super::manifest::{self, has, text};
use super::schema::{SpecCase, validate};

const OLDER_DOMAINS: [&str; 2] = ["kubefed.k8s.io", "federation.k8s.io"];
const RENAMED_KINDS: [(&str, &str); 2] =
    [("FederatedCluster", "KubeFedCluster"), ("FederationConfig", "KubeFedConfig")];
/// KubeFed and its command wrote or read these, and no controller does now.
const UNREAD_KINDS: [&str; 4] =
    ["ClusterPropagatedVersion", "EnableTypeDirective", "FederatedServiceStatus", "PropagatedVersion"];
const IGNORED_SETTINGS: [&str; 3] =
    ["controllerDuration.cacheSyncTimeout", "leaderElect.resourceLock", "statusController"];

static CORE_CRDS: LazyLock<Vec<Value>> = LazyLock::new(|| Crd::core().iter().map(Crd::manifest).collect());

pub fn check(document: &Document) -> Option<Vec<Problem>> {
    let (group, written) = (manifest::group(document), document.kind().unwrap_or_default());
    let is_in = |domain: &str| group == domain || group.ends_with(&format!(".{domain}"));
    // Other projects have kinds of that name too.
    let is_policy =
        written.eq_ignore_ascii_case(&ROLLOUT_POLICY.name) && (group.is_empty() || group == ROLLOUT_POLICY.group);
    let is_our_group = is_policy || is_in("kubefed.io") || OLDER_DOMAINS.into_iter().any(is_in);
    let kind = RENAMED_KINDS.iter().find(|(old, _)| is_our_group && *old == written).map_or(written, |(_, new)| new);
    let target = kind.split_at_checked("Federated".len()).filter(|(head, _)| head.eq_ignore_ascii_case("Federated"));
    let target = target.map(|(_, target)| target).filter(|target| !target.is_empty());
    // A type can be enabled in any group, where only its shape tells it from another project's.
    let has_placement = document.root().field("spec").and_then(|spec| spec.field("placement")).is_some();
    let is_custom = !is_our_group && !group.is_empty();
    if is_custom && !(target.is_some() && has_placement) {
        return None;
    }
    let is_named = |crd: &&Value| text(crd, "/spec/names/kind").is_some_and(|name| name.eq_ignore_ascii_case(kind));
    let core = CORE_CRDS.iter().find(is_named).filter(|_| !is_custom);
    let object = manifest::to_json(document.root());
    let (crd, problems) = match (core, target) {
        _ if is_our_group && UNREAD_KINDS.contains(&kind) => return Some(Vec::new()),
        (Some(crd), _) => (crd.clone(), read_core(text(crd, "/spec/names/kind")?, &object)),
        (None, Some(target)) if is_our_group || has_placement => {
            let types = TypeSpec::defaults().find(|types| types.target.name.eq_ignore_ascii_case(target));
            let types = types.unwrap_or_else(|| {
                let target = Kind { name: target.to_owned().into(), ..Kind::new("", "v1", "", "others") };
                TypeSpec::of(target, FEDERATED_GROUP, FEDERATED_VERSION)
            });
            (Crd::of_type(&types).first()?.manifest(), federated::read(&types, &object))
        }
        _ if is_our_group => {
            let known: Vec<_> = CORE_CRDS.iter().filter_map(|crd| text(crd, "/spec/names/kind")).collect();
            return Some(vec![Problem::error("kind", format!("write Federated<Type> or one of {}", known.join(", ")))]);
        }
        _ => return None,
    };
    let mut problems = validate(&crd, &object, SpecCase::Exact, problems);
    if !is_custom {
        let served = format!("{}/{}", text(&crd, "/spec/group")?, text(&crd, "/spec/versions/0/name")?);
        problems.extend(manifest::check_type(document, &served, text(&crd, "/spec/names/kind")?));
    }
    problems.extend(older_marks(&object));
    Some(problems)
}

fn read_core(kind: &str, object: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut warn = |field: &str, message: &str| problems.push(Problem::warning(field, message));
    let invalid = match kind {
        "KubeFedCluster" => read::<ClusterSpec>(object).err(),
        "ReplicaSchedulingPreference" => read::<PreferenceSpec>(object).err(),
        "RolloutPolicy" => read::<PolicySpec>(object).and_then(|spec| spec.strategy).err(),
        "ServiceDNSRecord" => read::<ServiceSpec>(object).err(),
        "IngressDNSRecord" => read::<IngressSpec>(object).err(),
        "FederatedTypeConfig" => {
            let types = read::<TypeSpec>(object);
            if types.as_ref().is_ok_and(|types| types.collects_status() && types.status_type.is_none()) {
                warn("spec.statusCollection", "without a statusType, this now fills each object's remoteStatus");
            }
            types.err()
        }
        "KubeFedConfig" => {
            if text(object, "/metadata/name").is_some_and(|name| name != config::NAME) {
                warn("metadata.name", &format!("only the config named {} is used: rename it", config::NAME));
            }
            for field in
                IGNORED_SETTINGS.iter().filter(|field| has(object, &format!("/spec/{}", field.replace('.', "/"))))
            {
                warn(&format!("spec.{field}"), "this is accepted and ignored: it can be removed");
            }
            // The server gives it an empty spec.
            read::<Settings>(object).err().filter(|_| has(object, "/spec"))
        }
        _ => None,
    };
    problems.extend(invalid.map(Problem::from));
    problems
}

fn read<S: Spec>(object: &Value) -> Result<S, Invalid> {
    let mut stored = object.clone();
    drop_nulls(&mut stored);
    Object::<S, ReadyStatus>::parse(&stored.to_string()).spec
}

/// Left as it is, the old annotation for orphaning would no longer keep the copies from being deleted.
fn older_marks(object: &Value) -> Vec<Problem> {
    let annotations = object.pointer("/metadata/annotations").and_then(Value::as_object);
    let problem = |key: &String| {
        let (_, name) = key.split_once('/').filter(|(domain, _)| OLDER_DOMAINS.contains(domain))?;
        Some(Problem::warning(
            format!("metadata.annotations.{key}"),
            format!("this is not read: write kubefed.io/{name}"),
        ))
    };
    annotations.into_iter().flat_map(serde_json::Map::keys).filter_map(problem).collect()
}

impl From<Invalid> for Problem {
    fn from(Invalid { field, problem }: Invalid) -> Self {
        Self::error(field, problem)
    }
}
