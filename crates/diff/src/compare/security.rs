//! IAM permissions and security-group rules that are added or removed, wherever in a template they are written.

use std::collections::{BTreeMap, BTreeSet};

use super::resource_pair::ResourcePair;
use crate::format::Presenter;
use crate::report::{Permission, Rule, Sign};
use crate::resolve::Resource;
use crate::template::parse_yaml;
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

/// The resource's ID, the effect, the resource acted on, the principal and the condition.
type Grant = [String; 5];
/// The group, the direction, the ports, the peer and the condition.
type Opening = (String, &'static str, String, String, String);

/// What one side of a stack allows.
#[derive(Default)]
struct Allowed {
    grants: BTreeMap<Grant, BTreeSet<String>>,
    openings: BTreeSet<Opening>,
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
            let actions: Vec<String> = actions.iter().filter(is_only_here).cloned().collect();
            let [id, effect, resource, principal, condition] = grant.clone();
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
        let openings = here.openings.difference(&there.openings).cloned();
        rules.extend(openings.map(|(group, direction, ports, peer, condition)| Rule {
            change,
            group,
            direction,
            ports,
            peer,
            condition,
        }));
    }
    permissions.sort_by(|a, b| a.id.cmp(&b.id));
    rules.sort_by(|a, b| a.group.cmp(&b.group));
    (permissions, rules)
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
        let Resource { kind, body } = self.resource;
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
                "AWS::Lambda::Permission" => {
                    let cells =
                        [&["FunctionName"][..], &["Principal"], &["SourceArn", "SourceAccount", "PrincipalOrgID"]];
                    let cells = cells.map(|keys| reader.joined(properties, keys));
                    reader.grant("Allow".to_owned(), reader.show(properties.get("Action")), cells);
                }
                _ => {}
            }
            for (key, effect) in [("ManagedPolicyArns", "Attach"), ("PermissionsBoundary", "Boundary")] {
                reader.each(properties.get(key), &mut |reader, policy| {
                    reader.grant(effect.to_owned(), reader.show(policy), Default::default())
                });
            }
            let holders = if kind.starts_with("AWS::IAM::") {
                reader.joined(properties, &["Roles", "Users", "Groups"])
            } else {
                String::new()
            };
            reader.find_statements(properties, &holders);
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
                Value::Text(text) if key.contains("Polic") && text.contains("\"Statement\"") => {
                    self.find_statements(&parse_yaml("", text).unwrap_or_default(), holders);
                }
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
        self.allowed.openings.insert(opening);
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
            Value::Map(entries) => entries.iter().flat_map(|(_, names)| names.one_or_many()).collect(),
            _ => vec![value],
        });
        values.map(|value| self.show(value)).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(", ")
    }

    fn show(&self, value: &Value) -> String {
        if value.is_null() { String::new() } else { self.presenter.inline(value) }
    }
}
