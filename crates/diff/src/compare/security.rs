//! IAM permissions and security-group rules that are added or removed, wherever in a template they are written.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::grants::{GRANTS, HOLDERS, TARGETS};
use super::json_text;
use super::resource_pair::ResourcePair;
use crate::format::{HIDDEN, Presenter};
use crate::report::{Permission, Rule, Sign};
use crate::resolve::Resource;
use crate::value::Value;

const PEERS: [&str; 8] = [
    "CidrIp",
    "CidrIpv6",
    "SourceSecurityGroupId",
    "SourceSecurityGroupName",
    "SourcePrefixListId",
    "DestinationSecurityGroupId",
    "DestinationPrefixListId",
    "SourceSecurityGroupOwnerId",
];

/// From Unicode's private use area. Two of them enclose the digest of a value that is shown with a part hidden, so that
/// two such values stay different. They are taken out of the finished rows.
const DIGEST: char = '\u{e001}';

/// The resource's ID, the effect, the resource acted on, the principal and the condition.
type Grant = [String; 5];
/// The group, the direction, the ports, the peer and the condition.
type Opening = (String, &'static str, String, String, String);

/// What one side of a stack allows.
#[derive(Default)]
struct Allowed {
    grants: BTreeMap<Grant, BTreeSet<String>>,
    /// Each with the ID of the resource that has it.
    openings: BTreeMap<Opening, String>,
}

pub fn changes<'a>(
    resource_pairs: impl Iterator<Item = &'a ResourcePair>,
    presenter: &Presenter<'_>,
) -> (Vec<Permission>, Vec<Rule>) {
    let (mut old, mut new) = (Allowed::default(), Allowed::default());
    for resource_pair in resource_pairs.filter(|resource_pair| {
        !resource_pair.changes.is_empty() || resource_pair.old.is_none() || resource_pair.new.is_none()
    }) {
        for (resource, allowed) in [(&resource_pair.old, &mut old), (&resource_pair.new, &mut new)] {
            if let Some(resource) = resource {
                Reader { id: &resource_pair.address.id, resource, presenter, allowed, conditions: Vec::new() }.read();
            }
        }
    }
    let (mut permissions, mut rules) = (Vec::new(), Vec::new());
    for (change, here, there) in [(Sign::Removed, &old, &new), (Sign::Added, &new, &old)] {
        for (grant, actions) in &here.grants {
            let is_only_here =
                |action: &&String| there.grants.get(grant).is_none_or(|others| !others.contains(*action));
            let actions: Vec<String> = actions.iter().filter(is_only_here).map(|it| without_digests(it)).collect();
            let [id, effect, resource, principal, condition] = grant.each_ref().map(|cell| without_digests(cell));
            permissions.extend((!actions.is_empty()).then_some(Permission {
                change,
                id,
                effect,
                actions,
                resource,
                principal,
                condition,
            }));
        }
        let openings = here.openings.iter().filter(|(opening, _)| !there.openings.contains_key(opening));
        rules.extend(openings.map(|((group, direction, ports, peer, condition), id)| {
            let [group, ports, peer, condition] = [group, ports, peer, condition].map(|cell| without_digests(cell));
            Rule { change, id: id.clone(), group, direction, ports, peer, condition }
        }));
    }
    permissions.sort_by(|a, b| a.id.cmp(&b.id));
    rules.sort_by(|a, b| a.group.cmp(&b.group));
    (permissions, rules)
}

fn without_digests(cell: &str) -> String {
    cell.split(DIGEST).step_by(2).collect()
}

struct Reader<'a> {
    id: &'a str,
    resource: &'a Resource,
    presenter: &'a Presenter<'a>,
    allowed: &'a mut Allowed,
    /// The conditions, not known, under which the current value applies.
    conditions: Vec<String>,
}

impl Reader<'_> {
    fn read(mut self) {
        let Resource { kind, body, written_kind, .. } = self.resource;
        if !body.get("Condition").is_null() {
            self.conditions.push(format!("if {}", self.show(body.get("Condition"))));
        }
        let own_id = format!("${{{}}}", self.id);
        self.each(body.get("Properties"), &mut |reader, properties| {
            match &**kind {
                "AWS::EC2::SecurityGroup" => {
                    for (key, direction) in [("SecurityGroupIngress", "in"), ("SecurityGroupEgress", "out")] {
                        reader.each(properties.get(key), &mut |reader, rule| {
                            reader.opening(own_id.clone(), direction, rule)
                        });
                    }
                }
                "AWS::EC2::SecurityGroupIngress" | "AWS::EC2::SecurityGroupEgress" => {
                    let group = reader.joined(properties, &["GroupId", "GroupName"]);
                    reader.opening(group, if kind.ends_with("Ingress") { "in" } else { "out" }, properties);
                }
                _ => {}
            }
            reader.granting_properties(properties);
            if written_kind.is_some() {
                reader.sam_policies(properties);
            }
            let is_policy = kind.ends_with("Policy");
            let holders = if is_policy && kind.starts_with("AWS::IAM::") {
                reader.joined(properties, &HOLDERS)
            } else {
                String::new()
            };
            let targets = if is_policy { reader.joined(properties, &TARGETS) } else { String::new() };
            reader.conditions.extend((!targets.is_empty()).then(|| format!("on {targets}")));
            reader.find_statements(properties, &holders);
            reader.conditions.truncate(reader.conditions.len() - usize::from(!targets.is_empty()));
        });
        for (_, connector) in body.get("Connectors").entries() {
            let properties = connector.get("Properties");
            let cells = [self.joined(properties, &["Destination"]), own_id.clone(), String::new()];
            self.grant("Allow".to_owned(), self.joined(properties, &["Permissions"]), cells);
        }
    }

    fn granting_properties(&mut self, properties: &Value) {
        for row in GRANTS.iter().filter(|row| row.kind.is_empty() || *row.kind == *self.resource.kind) {
            for key in row.actions.split(' ') {
                let is_word = key.starts_with(char::is_lowercase);
                let actions = if is_word { key.into() } else { properties.get(key).clone() };
                self.each(&actions, &mut |reader, action| {
                    let cell = |keys: &str| reader.joined(properties, &keys.split(' ').collect::<Vec<_>>());
                    let cells = [row.resource, row.principal, row.condition].map(cell);
                    reader.grant(row.effect.to_owned(), reader.show(action), cells);
                });
            }
        }
    }

    /// SAM also takes the names of managed policies and of its own policy templates.
    fn sam_policies(&mut self, properties: &Value) {
        self.each(properties.get("Policies"), &mut |reader, policy| {
            if policy.get("Statement").is_null() {
                reader.grant("Attach".to_owned(), reader.show(policy), Default::default());
            }
        });
        self.each(properties.at(&["FunctionUrlConfig", "AuthType"]), &mut |reader, kind| {
            reader.grant("Authenticate".to_owned(), reader.show(kind), Default::default());
        });
    }

    /// Visits the items of a list, or a single value, through any `Fn::If`.
    fn each(&mut self, value: &Value, visit: &mut dyn FnMut(&mut Self, &Value)) {
        match (value, value.choice()) {
            (Value::Null, _) => {}
            (Value::List(items), _) => items.iter().for_each(|item| self.each(item, visit)),
            (_, Some([test, yes, no])) => {
                for (word, branch) in [("if", yes), ("unless", no)] {
                    self.conditions.push(format!("{word} {}", self.show(test)));
                    self.each(branch, visit);
                    self.conditions.pop();
                }
            }
            _ => visit(self, value),
        }
    }

    fn find_statements(&mut self, parent: &Value, holders: &str) {
        for (key, value) in parent.entries() {
            match value {
                _ if &**key == "Statement" => {
                    self.each(value, &mut |reader, statement| reader.statement(statement, holders))
                }
                // Some types take a policy as JSON in a string.
                _ if key.contains("Polic") || &**key == "Content" => self.each(value, &mut |reader, policy| {
                    let parsed = json_text::parse(policy, policy).map(|json| json.new);
                    let policy = parsed.as_ref().or(policy.argument_of("Fn::ToJsonString")).unwrap_or(policy);
                    reader.find_statements(policy, holders);
                }),
                Value::Text(_) => {}
                _ => self.each(value, &mut |reader, value| reader.find_statements(value, holders)),
            }
        }
    }

    fn statement(&mut self, statement: &Value, holders: &str) {
        if statement.entries().is_empty() {
            return self.grant("?".to_owned(), self.show(statement), Default::default());
        }
        let principal = Some(self.either(statement, "Principal")).filter(|principal| !principal.is_empty());
        let cells = [
            self.either(statement, "Resource"),
            principal.unwrap_or_else(|| holders.to_owned()),
            self.show(statement.get("Condition")),
        ];
        let effect = self.show(statement.get("Effect"));
        self.each(statement.get("Action"), &mut |reader, action| {
            reader.grant(effect.clone(), reader.show(action), cells.clone())
        });
        if !statement.get("NotAction").is_null() {
            self.grant(effect, format!("all but {}", self.joined(statement, &["NotAction"])), cells);
        }
    }

    fn grant(&mut self, effect: String, action: String, [resource, principal, condition]: [String; 3]) {
        let grant = [self.id.to_owned(), effect, resource, principal, self.under_conditions(condition)];
        self.allowed.grants.entry(grant).or_default().insert(action);
    }

    fn opening(&mut self, group: String, direction: &'static str, rule: &Value) {
        let [protocol, from, to] = ["IpProtocol", "FromPort", "ToPort"].map(|key| self.show(rule.get(key)));
        let ports = match &*protocol {
            "-1" => "all".to_owned(),
            _ if from == to => format!("{protocol} {}", if from == "-1" { "all" } else { &from }),
            _ => format!("{protocol} {from}-{to}"),
        };
        let peer = if rule.entries().is_empty() { self.show(rule) } else { self.joined(rule, &PEERS) };
        let opening = (group, direction, ports.trim().to_owned(), peer, self.under_conditions(String::new()));
        self.allowed.openings.insert(opening, self.id.to_owned());
    }

    fn under_conditions(&self, own: String) -> String {
        self.conditions.iter().cloned().chain([own]).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
    }

    /// `Resource` or `NotResource`, and the like.
    fn either(&self, statement: &Value, key: &str) -> String {
        match self.joined(statement, &[&format!("Not{key}")]) {
            excepted if excepted.is_empty() => self.joined(statement, &[key]),
            excepted => format!("all but {excepted}"),
        }
    }

    fn joined(&self, parent: &Value, keys: &[&str]) -> String {
        let values = keys.iter().flat_map(|key| parent.get(key).one_or_many());
        let values = values.flat_map(|value| match value {
            // A principal's kind is plain from its value.
            Value::Map(entries) if keys.iter().any(|key| key.ends_with("Principal")) => {
                entries.iter().flat_map(|(_, names)| names.one_or_many()).collect()
            }
            _ => vec![value],
        });
        values.map(|value| self.show(value)).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(", ")
    }

    fn show(&self, value: &Value) -> String {
        match value {
            Value::Null => String::new(),
            _ => match self.presenter.inline(value).replace(DIGEST, "") {
                shown if shown.contains(HIDDEN) => {
                    format!("{shown}{DIGEST}{:x}{DIGEST}", FxBuildHasher.hash_one(value))
                }
                shown => shown,
            },
        }
    }
}
