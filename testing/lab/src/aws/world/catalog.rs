//! Launch templates and launch configurations.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::resource_id;
use crate::aws::{Origin, Source, TemplateSpec};

#[derive(Default)]
pub(in crate::aws) struct Catalog {
    pub templates: BTreeMap<String, Template>,
    /// User data by name.
    configurations: BTreeMap<String, String>,
}

pub(in crate::aws) struct Template {
    pub id: String,
    pub default: u64,
    /// User data by version.
    versions: BTreeMap<u64, String>,
}

impl Template {
    pub fn latest(&self) -> u64 {
        self.versions.len() as u64
    }
}

impl Catalog {
    pub fn create_template(&mut self, name: &str, user_data: &str) -> Result<String> {
        ensure!(!self.templates.contains_key(name), "launch template {name} exists already");
        let id = resource_id("lt", self.templates.len());
        let template = Template { id: id.clone(), default: 1, versions: [(1, user_data.to_owned())].into() };
        self.templates.insert(name.to_owned(), template);
        Ok(id)
    }

    pub fn create_version(&mut self, name: &str, user_data: &str) -> Result<u64> {
        let template = self.template_mut(name)?;
        template.versions.insert(template.latest() + 1, user_data.to_owned());
        Ok(template.latest())
    }

    pub fn set_default(&mut self, name: &str, version: u64) -> Result<()> {
        let template = self.template_mut(name)?;
        ensure!(template.versions.contains_key(&version), "launch template {name} has no version {version}");
        template.default = version;
        Ok(())
    }

    pub fn create_configuration(&mut self, name: &str, user_data: &str) {
        self.configurations.insert(name.to_owned(), user_data.to_owned());
    }

    /// What a launch from `source` gets now, with its user data. `own` is an override's template.
    pub fn resolve(&self, source: &Source, own: Option<&TemplateSpec>) -> Result<(Origin, String)> {
        let TemplateSpec { name, version } = match source {
            Source::Template(spec) | Source::Mixed(spec, _) => own.unwrap_or(spec),
            Source::Configuration(name) => {
                let user_data =
                    self.configurations.get(name).with_context(|| format!("no launch configuration {name}"));
                return Ok((Origin::Configuration(name.clone()), user_data?.clone()));
            }
        };
        let template = self.templates.get(name).with_context(|| format!("no launch template {name}"))?;
        let number = match version.as_str() {
            "$Latest" => Some(template.latest()),
            "$Default" | "" => Some(template.default),
            number => number.parse().ok(),
        };
        let found = number.and_then(|number| template.versions.get_key_value(&number));
        let (&version, user_data) =
            found.with_context(|| format!("launch template {name} has no version {version}"))?;
        Ok((Origin::Template { id: template.id.clone(), name: name.clone(), version }, user_data.clone()))
    }

    fn template_mut(&mut self, name: &str) -> Result<&mut Template> {
        self.templates.get_mut(name).with_context(|| format!("no launch template {name}"))
    }
}
