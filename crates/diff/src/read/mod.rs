//! From files and from AWS to a [`Side`](crate::Side). Nothing here writes.

mod files;
mod folder;
mod live;
mod parameters;

pub use files::{both, from_path};
pub use live::Account;
pub use parameters::parameter_file;

use crate::value::Value;

/// How deep stacks may be nested, and how many one side may have.
pub const MAX_NESTING: usize = 16;
pub const MAX_STACKS: usize = 2_500;

/// The literal end of a nested stack's `TemplateURL`: all of it, or what follows the last variable.
fn url_tail(resource: &Value) -> &str {
    let url = resource.at(&["Properties", "TemplateURL"]);
    let substituted = url.get("Fn::Sub").one_or_many().first();
    let joined = url.get("Fn::Join").items().get(1).and_then(|parts| parts.items().last());
    let text = substituted.or(joined).unwrap_or(url).text().unwrap_or_default();
    text.rsplit('}').next().unwrap_or_default()
}

/// The path, if a nested stack names its template as `aws cloudformation package` expects it.
pub(crate) fn local_path(url: &Value) -> Option<&str> {
    url.text().filter(|url| !url.contains("://") && !url.starts_with("{{"))
}

/// kube-aws keeps each child in `exported/stacks/NAME/stack.json`, and users know it by that name.
pub(crate) fn export_folder(resource: &Value) -> Option<&str> {
    let name = url_tail(resource).rsplit_once("/exported/stacks/")?.1.strip_suffix("/stack.json")?;
    (!name.contains('/') && !name.starts_with('.')).then_some(name)
}
