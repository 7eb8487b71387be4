//! Whether an instance was launched from what its Auto Scaling group would launch now.

use sha2::{Digest, Sha256};
use stanchion_aws::{Group, Instance, LaunchTemplate, Member, TemplateRef};

use crate::picture::{Cause, Outdated};

/// What a group launches, with `$Latest` and `$Default` resolved to numbers.
#[derive(Debug)]
pub enum Launch<'a> {
    Configuration(&'a str),
    Template {
        base: Version<'a>,
        /// The overrides that have a template of their own, by instance type; `None` is chosen by attributes.
        overrides: Vec<(Option<&'a str>, Version<'a>)>,
        /// The instance types whose overrides name an image, each with that image.
        images: Vec<(&'a str, &'a str)>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Version<'a> {
    template: &'a LaunchTemplate,
    number: u64,
}

/// Why it is not known what a group would launch.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("it has neither a launch template nor a launch configuration")]
    NoSettings,
    #[error("its launch template {0} does not exist")]
    NoSuchTemplate(String),
    #[error("the version of its launch template {0} is unknown")]
    UnknownVersion(String),
}

pub fn templates_of(group: &Group) -> impl Iterator<Item = &TemplateRef> {
    let overrides = group.mixed_policy.iter().flat_map(|policy| &policy.overrides);
    base_template(group).into_iter().chain(overrides.filter_map(|entry| entry.launch_template.as_ref()))
}

fn base_template(group: &Group) -> Option<&TemplateRef> {
    group.launch_template.as_ref().or_else(|| group.mixed_policy.as_ref()?.launch_template.as_ref())
}

impl<'a> Launch<'a> {
    pub fn of(group: &'a Group, templates: &'a [LaunchTemplate]) -> Result<Self, LaunchError> {
        if let Some(name) = &group.launch_configuration {
            return Ok(Self::Configuration(name));
        }
        let base = base_template(group).ok_or(LaunchError::NoSettings)?;
        let overrides = group.mixed_policy.iter().flat_map(|policy| &policy.overrides);
        let images = overrides.clone().filter_map(|it| it.instance_type.as_deref().zip(it.image_id.as_deref()));
        let images = images.filter(|(_, image)| image.starts_with("ami-")).collect();
        let overrides = overrides.filter_map(|entry| {
            Some(
                resolve(entry.launch_template.as_ref()?, templates)
                    .map(|version| (entry.instance_type.as_deref(), version)),
            )
        });
        Ok(Self::Template { base: resolve(base, templates)?, overrides: overrides.collect::<Result<_, _>>()?, images })
    }

    /// Short enough for a tag, and different for any other launch settings.
    pub fn fingerprint(&self) -> String {
        let text = match self {
            Self::Configuration(name) => (*name).to_owned(),
            Self::Template { base, overrides, images } => {
                let versions = [(None, *base)].into_iter().chain(overrides.iter().copied());
                versions
                    .map(|(kind, version)| {
                        format!("{}={}:{} ", kind.unwrap_or(""), version.template.id, version.number)
                    })
                    .chain(images.iter().map(|(kind, image)| format!("{kind}={image} ")))
                    .collect()
            }
        };
        Sha256::digest(text).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
    }

    pub fn drift(&self, member: &Member, machine: Option<&Instance>) -> Option<Outdated> {
        self.template_drift(member, machine).or_else(|| self.image_drift(member, machine?))
    }

    fn image_drift(&self, member: &Member, machine: &Instance) -> Option<Outdated> {
        let Self::Template { images, .. } = self else { return None };
        let (kind, wanted) = images.iter().find(|(kind, _)| *kind == member.instance_type)?;
        let has = machine.image_id.as_deref().filter(|has| has != wanted)?;
        let detail = format!("has image {has}, the override for {kind} has {wanted}");
        Some(Outdated { cause: Cause::PolicyOverride, detail })
    }

    /// EC2's own tags say what an instance was launched from where its group does not, as after an attachment.
    fn template_drift(&self, member: &Member, machine: Option<&Instance>) -> Option<Outdated> {
        let tag = |key: &str| machine?.tags.get(key).cloned();
        let stated = member.launch_template.clone().filter(|template| number(template).is_some());
        let template = stated.or_else(|| {
            Some(TemplateRef {
                id: Some(tag("aws:ec2launchtemplate:id")?),
                name: None,
                version: tag("aws:ec2launchtemplate:version"),
            })
        });
        let has = match (&member.launch_configuration, &template) {
            (Some(name), _) => format!("launch configuration {name}"),
            (None, Some(template)) => {
                format!("template {} version {}", label(template), template.version.as_deref().unwrap_or("?"))
            }
            (None, None) => "no known launch settings".to_owned(),
        };

        let (base, overrides) = match self {
            Self::Configuration(name) if member.launch_configuration.as_deref() == Some(name) => return None,
            Self::Configuration(name) => {
                return Some(Outdated {
                    cause: Cause::LaunchConfiguration,
                    detail: format!("has {has}, the group has {name}"),
                });
            }
            Self::Template { base, overrides, .. } => (base, overrides),
        };
        let own = overrides.iter().find(|(kind, _)| *kind == Some(&member.instance_type));
        let possible = overrides.iter().filter(|(kind, _)| kind.is_none_or(|kind| kind == member.instance_type));
        let mut possible = possible.map(|(_, version)| version).chain(own.is_none().then_some(base));
        if template.as_ref().is_some_and(|template| possible.any(|version| version.is(template))) {
            return None;
        }
        let (cause, whose, wanted) = match own {
            Some((_, version)) => {
                (Cause::PolicyOverride, format!("the override for {}", member.instance_type), version)
            }
            None if member.launch_configuration.is_some() => (Cause::LaunchConfiguration, "the group".to_owned(), base),
            None => (Cause::TemplateVersion, "the group".to_owned(), base),
        };
        let detail = match template.filter(|template| names(template, wanted.template)).as_ref().and_then(number) {
            Some(old) => format!("has template version {old}, {whose} has {}", wanted.number),
            None => format!("has {has}, {whose} has template {} version {}", wanted.template.name, wanted.number),
        };
        Some(Outdated { cause, detail })
    }
}

impl Version<'_> {
    fn is(&self, reference: &TemplateRef) -> bool {
        names(reference, self.template) && number(reference) == Some(self.number)
    }
}

fn resolve<'a>(reference: &TemplateRef, templates: &'a [LaunchTemplate]) -> Result<Version<'a>, LaunchError> {
    let template = templates.iter().find(|template| names(reference, template));
    let template = template.ok_or_else(|| LaunchError::NoSuchTemplate(label(reference).to_owned()))?;
    let number = match reference.version.as_deref() {
        Some("$Latest") => template.latest_version,
        Some("$Default" | "") | None => template.default_version,
        Some(_) => number(reference),
    };
    Ok(Version { template, number: number.ok_or_else(|| LaunchError::UnknownVersion(template.name.clone()))? })
}

/// The ID decides where there is one: a template that was deleted and made again keeps only its name.
fn names(reference: &TemplateRef, template: &LaunchTemplate) -> bool {
    reference.id.as_ref().map_or(reference.name.as_ref() == Some(&template.name), |id| *id == template.id)
}

fn number(reference: &TemplateRef) -> Option<u64> {
    reference.version.as_ref()?.parse().ok()
}

fn label(reference: &TemplateRef) -> &str {
    reference.name.as_deref().or(reference.id.as_deref()).unwrap_or("without a name")
}
