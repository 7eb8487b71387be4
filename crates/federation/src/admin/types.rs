//! `enable` and `disable`.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use stanchion_control::write::RequestError;
use stanchion_input::is_plain_name;

use super::discovery::Catalog;
use super::{Error, Federation, Result};
use crate::act::install::{self, Existing};
use crate::api::crd::Crd;
use crate::api::federated::Federated;
use crate::api::kind;
use crate::api::state::State;
use crate::api::type_config::{FEDERATED_GROUP, FEDERATED_VERSION, TypeConfig, TypeSpec};
use crate::api::{Invalid, Key, Kind, Meta, TYPE_FINALIZER};
use crate::client::{ApiClient, CONFLICT, NOT_FOUND};
use crate::observe::Query;

/// How often a delete is tried when the object keeps changing.
const ATTEMPTS: usize = 5;

/// The `spec` of an EnableTypeDirective.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnableOptions {
    pub target_version: Option<String>,
    pub federated_group: Option<String>,
    pub federated_version: Option<String>,
}

/// The config and the CRDs that enable a type.
pub fn manifests(spec: &TypeSpec, namespace: &str) -> Vec<Value> {
    [spec.manifest(namespace)].into_iter().chain(Crd::of_type(spec).iter().map(Crd::manifest)).collect()
}

impl Federation {
    /// As `source` serves it. By default that is the host, or else the first member that has the type.
    pub async fn describe_type(
        &self,
        name: &str,
        options: &EnableOptions,
        source: Option<&ApiClient>,
    ) -> Result<TypeSpec> {
        let group = options.federated_group.as_deref().unwrap_or(FEDERATED_GROUP);
        let version = options.federated_version.as_deref().unwrap_or(FEDERATED_VERSION);
        let problem = "write a lower-case domain with at least one dot";
        Invalid::unless(is_plain_name(group) && group.contains('.'), "the federated group", problem)?;
        Invalid::unless(is_plain_name(version), "the federated version", "write a version such as v1beta1")?;
        let target_version = options.target_version.as_deref();
        let target = match Catalog::read(source.unwrap_or(&self.host), target_version).await?.find(name) {
            Err(Error::UnknownType { .. }) if source.is_none() => self.find_in_members(name, target_version).await?,
            found => found?.clone(),
        };
        Ok(TypeSpec::of(target, group, version))
    }

    /// Enables those of the named types that are not, and returns them.
    pub async fn enable_missing(&self, names: &[String]) -> Result<Vec<TypeSpec>> {
        let (enabled, mut added) = (self.enabled_types().await?, Vec::new());
        for name in names {
            let spec = self.describe_type(name, &EnableOptions::default(), None).await?;
            if !enabled.iter().any(|other| other.target.is(&spec.target)) {
                self.enable(&spec).await?;
                added.push(spec);
            }
        }
        Ok(added)
    }

    pub async fn enable(&self, spec: &TypeSpec) -> Result<()> {
        let enabled = self.enabled_types().await?;
        if let Some(other) =
            enabled.iter().find(|other| other.federated.is(&spec.federated) && !other.target.is(&spec.target))
        {
            let (federated, target) = (spec.federated.qualified(), other.target.qualified());
            return Err(Error::FederatedTypeInUse { federated, target });
        }
        self.install(Crd::of_type(spec)).await?;
        let fields = json!({"spec": spec});
        Ok(self.host.upsert(&kind::TYPE_CONFIG, &spec.key(&self.namespace), fields).await.map(drop)?)
    }

    /// Makes what is missing, so that a command may come before the controller's first start.
    pub(super) async fn install(&self, more: Vec<Crd>) -> Result<()> {
        install::namespace(&self.host, &self.namespace).await?;
        let crds = [Crd::core(), more].concat();
        install::crds(&self.host, &crds, Existing::Keep).await.map_err(Error::InstallCrds)
    }

    /// Stops propagation, and leaves the copies as they are. Returns the name of the config.
    pub async fn disable(&self, name: &str, options: &EnableOptions, deletes_crd: bool) -> Result<String> {
        // The target's own CRD may be gone already, and a config can then be found only by its name.
        let named = self.host.get(&kind::TYPE_CONFIG, &self.key(name)).await?;
        let spec = match named.and_then(|json| TypeConfig::parse(&json).spec.ok()) {
            Some(spec) => spec,
            None => {
                let described = self.describe_type(name, options, None).await?;
                let stored = self.enabled_types().await?.into_iter().find(|spec| spec.target.is(&described.target));
                let absent = || Error::TypeNotEnabled { type_name: described.target.qualified() };
                stored.or(deletes_crd.then(|| described.clone())).ok_or_else(absent)?
            }
        };
        let (key, federated) = (spec.key(&self.namespace), spec.federated.qualified());
        let count =
            if deletes_crd { self.list(&Query::new(&spec.federated, ""), Federated::parse).await?.len() } else { 0 };
        if count > 0 {
            return Err(Error::CrdHasObjects { federated, count });
        }
        if let Some(default) = TypeSpec::defaults().find(|default| default.federated.is(&spec.federated)) {
            self.record_in_state(State::disabled_entry(&default.target.qualified())).await?;
        }
        remove(&self.host, &kind::TYPE_CONFIG, &key).await?;
        self.remove_config_finalizer(&key).await?;
        if deletes_crd {
            remove(&self.host, &kind::CRD, &Key::global(&federated)).await?;
        }
        Ok(key.name().to_owned())
    }

    /// The finalizer protects nothing, and there may be no controller running to remove it.
    async fn remove_config_finalizer(&self, key: &Key) -> Result<()> {
        let config = self.host.get(&kind::TYPE_CONFIG, key).await?.map(|json| TypeConfig::parse(&json));
        let Some(config) = config.filter(|config| config.meta.is_deleting()) else { return Ok(()) };
        match self.host.set_finalizer(&kind::TYPE_CONFIG, &config.meta, TYPE_FINALIZER, false).await {
            Err(error) if ![CONFLICT, NOT_FOUND].contains(&error.code()) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Deletes the object of that name, if there is one.
pub(super) async fn remove(client: &ApiClient, kind: &Kind, key: &Key) -> std::result::Result<(), RequestError> {
    let mut outcome = Ok(None);
    for _ in 0..ATTEMPTS {
        let Some(json) = client.get(kind, key).await? else { return Ok(()) };
        let meta = Meta::of(&json);
        outcome = client.delete(kind, key, (&meta.uid, &meta.resource_version), Map::new()).await;
        if !outcome.as_ref().is_err_and(|error| error.code() == CONFLICT) {
            break;
        }
    }
    outcome.map(drop)
}
