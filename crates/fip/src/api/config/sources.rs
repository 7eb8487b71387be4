//! Gathers settings from the file, the variables and the flags, each overriding the one before.

use std::collections::BTreeMap;

use serde_json::Value;
use stanchion_input::Document;

use super::Error;
use super::keys::{KEYS, LISTS, SCOPES, nearest};

/// Each unknown one takes a search for the setting that was meant.
const MOST_KEYS: usize = 1_000;

#[derive(Default)]
pub struct Sources {
    /// Its name and its documents, if there is one.
    pub file: Option<(String, Vec<Document>)>,
    pub variables: BTreeMap<String, String>,
    /// Each with its key's name, in the order given.
    pub flags: Vec<(&'static str, String)>,
}

/// It has no `Debug`, since it may be the token.
pub(super) struct Setting {
    pub text: String,
    /// Such as `config.json:3: lease_name`, `LEASE_NAME` or `--lease-name`.
    pub origin: String,
    pub is_from_file: bool,
}

#[derive(Default)]
pub(super) struct Settings {
    /// In rising order of precedence.
    by_key: BTreeMap<&'static str, Vec<Setting>>,
    pub warnings: Vec<String>,
    /// A setting that may have been meant to choose the addresses, and does not.
    pub suspect_setting: Option<String>,
}

impl Settings {
    pub fn gather(Sources { file, variables, flags }: Sources) -> Result<Self, Error> {
        let mut settings = Self::default();
        // Hetzner's own tools read this one, so it may be meant for them.
        if let Some(token) = variables.get("HCLOUD_TOKEN") {
            settings.add("hcloud_api_token", token, "HCLOUD_TOKEN".to_owned(), false);
        }
        if let Some((name, documents)) = file {
            // A template that failed to render leaves an empty file.
            settings.suspect_setting = documents.is_empty().then(|| format!("{name} is empty"));
            documents.iter().try_for_each(|document| settings.read_file(document))?;
        }
        settings.read_variables(&variables);
        for (key, text) in flags {
            settings.add(key, &text, format!("--{}", key.replace('_', "-")), false);
        }
        Ok(settings)
    }

    fn add(&mut self, key: &'static str, text: &str, origin: String, is_from_file: bool) {
        if text.trim().is_empty() && SCOPES.contains(&key) && !LISTS.contains(&key) && self.get(key).is_some() {
            self.suspect_setting.get_or_insert_with(|| format!("{origin} is empty, and overrides a selector"));
        }
        self.by_key.entry(key).or_default().push(Setting { text: text.trim().to_owned(), origin, is_from_file });
    }

    fn read_file(&mut self, document: &Document) -> Result<(), Error> {
        let entries: BTreeMap<String, Value> = document.decode()?;
        if entries.len() > MOST_KEYS {
            return Err(document
                .error("", format!("more than {MOST_KEYS} keys: check that this is the right file"))
                .into());
        }
        let mut entries: Vec<_> = entries.into_iter().collect();
        // Of two spellings of a key, one that is left empty must not undo the other.
        entries.sort_by_key(|(_, value)| value != "");
        for (written, value) in entries {
            let origin = document.error(&written, "").to_string().trim_end_matches([':', ' ']).to_owned();
            let (key, 0) = nearest(&written) else {
                self.warn_of_unknown(&origin, nearest(&written).0.to_owned(), true);
                continue;
            };
            let items = match value {
                Value::Array(items) if LISTS.contains(&key) => items,
                single => vec![single],
            };
            for item in items {
                let text = match item {
                    Value::String(text) => text,
                    Value::Number(_) | Value::Bool(_) => item.to_string().trim_end_matches(".0").to_owned(),
                    _ => return Err(document.error(&written, "expected text or a number").into()),
                };
                self.add(key, &text, origin.clone(), true);
            }
        }
        Ok(())
    }

    fn read_variables(&mut self, variables: &BTreeMap<String, String>) {
        let mut others = variables.clone();
        others.retain(|name, value| !is_service_link(name, value) && name != "HCLOUD_TOKEN");
        for key in KEYS {
            let names = key.spellings().map(str::to_uppercase);
            let mut set: Vec<_> = names.filter_map(|name| others.remove_entry(&name)).collect();
            if !LISTS.contains(&key.name) {
                set.sort_by_key(|(_, value)| value.is_empty());
                set.truncate(1);
            }
            set.into_iter().for_each(|(name, value)| self.add(key.name, &value, name, false));
        }
        // Most variables are for other programs, so only a near miss gets a warning.
        for name in others.keys() {
            let (key, distance) = nearest(name);
            let is_about_addresses = ["FLOATING", "ELASTIC_IP", "FIP_LABEL", "HCLOUD_FIPS", "ALIAS_IP"]
                .iter()
                .any(|word| name.to_uppercase().contains(word));
            if is_about_addresses || distance <= key.len() / 8 {
                self.warn_of_unknown(name, key.to_uppercase(), is_about_addresses || SCOPES.contains(&key));
            }
        }
    }

    fn warn_of_unknown(&mut self, origin: &str, nearest: String, may_narrow: bool) {
        let warning = format!("{origin} is not a known setting; the nearest is {nearest}");
        if may_narrow {
            self.suspect_setting.get_or_insert_with(|| warning.clone());
        }
        self.warnings.push(warning);
    }

    /// The setting with the highest precedence. An empty one still overrides, and then means the default.
    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.all(key).last().filter(|setting| !setting.text.is_empty())
    }

    pub fn all(&self, key: &str) -> &[Setting] {
        self.by_key.get(key).map_or(&[], Vec::as_slice)
    }
}

/// The kubelet sets such variables for every Service in the namespace.
fn is_service_link(name: &str, value: &str) -> bool {
    let is_port_part = ["_TCP", "_UDP", "_SERVICE_HOST", "_SERVICE_PORT"].iter().any(|part| name.contains(part));
    is_port_part || (name.ends_with("_PORT") && value.contains("://"))
}
