//! Node pools: which there are, their settings, and the order in which they roll.

use std::collections::BTreeMap;

use super::{Projection, copy_entries, edit, remove_entries};
use crate::Stack;
use crate::kube_aws::Role;
use crate::kube_aws::settings::{Nodes, Strategy, stack_id};
use crate::value::Value;

const OUTPUTS: [&str; 2] = ["StackName", "WorkerIAMRoleArn"];

impl Projection<'_> {
    pub(super) fn pools(&mut self, root: &mut Stack, outline: &Stack) {
        let wanted = &self.settings.worker.node_pools;
        let before = root.clone();
        let deployed = pools_of(&before);
        for id in deployed.keys().filter(|id| wanted.iter().all(|pool| stack_id(&pool.name) != **id)) {
            root.children.remove(*id);
            root.template.root.set(&["Resources", id], Value::Null);
            remove_entries(&mut root.template.root, &["Outputs"], |output| is_output_of(id, output));
        }
        let is_stock = |stack: &Stack| {
            stack.template.root.at(&["Resources", "Workers", "Type"]).is("AWS::AutoScaling::AutoScalingGroup")
        };
        let model = [&before, outline]
            .into_iter()
            .find_map(|parent| Some((parent, pools_of(parent).into_iter().find(|(_, pool)| is_stock(pool))?)));
        for pool in wanted {
            let id = stack_id(&pool.name);
            if let Some((parent, model)) = model.filter(|_| !deployed.contains_key(&*id)) {
                add_pool(root, pool, parent, model);
                if self.is_deployed {
                    self.notes.push(format!(
                        "The new pool {} is modelled on {}.",
                        pool.name,
                        if deployed.is_empty() { "an outline" } else { &model.1.name }
                    ));
                }
            }
            if let Some(Some(stack)) = root.children.get_mut(&*id) {
                self.scaled_group(&mut stack.template.root, "Workers", pool, pool.ami_id.as_deref(), None);
            }
        }
        let is_pool = |id: &str| deployed.contains_key(id);
        for (index, pool) in wanted.iter().enumerate() {
            let after = self.rolls_after(index, pool);
            edit(&mut root.template.root, &stack_id(&pool.name), |stack| {
                // With no strategy set, the deployed order stays, without the pools that go.
                let is_kept = |id: &str| {
                    !is_pool(id) || (after.is_none() && wanted.iter().any(|pool| stack_id(&pool.name) == id))
                };
                let kept =
                    stack.get("DependsOn").one_or_many().iter().filter(|id| id.text().is_some_and(is_kept)).cloned();
                let needed = Value::list(kept.chain(after.iter().flatten().map(|pool| stack_id(&pool.name).into())));
                stack.set(&["DependsOn"], needed);
            });
        }
    }

    /// The pools that must have rolled before this one does. None if no strategy is set.
    fn rolls_after(&self, index: usize, pool: &Nodes) -> Option<Vec<&Nodes>> {
        let worker = &self.settings.worker;
        let strategy = |pool: &Nodes| pool.node_pool_rolling_strategy.or(worker.node_pool_rolling_strategy);
        let zone = |pool: &Nodes| {
            self.settings.subnets_of(pool).first().and_then(|subnet| subnet.availability_zone.as_deref())
        };
        Some(match strategy(pool)? {
            Strategy::Parallel => Vec::new(),
            Strategy::Sequential => worker.node_pools.iter().take(index).next_back().into_iter().collect(),
            Strategy::AvailabilityZone => {
                let zoned =
                    || worker.node_pools.iter().filter(|pool| strategy(pool) == Some(Strategy::AvailabilityZone));
                // Zones roll in the order in which they first appear.
                let mut earlier = Vec::new();
                for other in zoned().map(zone).take_while(|other| *other != zone(pool)) {
                    earlier.extend((!earlier.contains(&other)).then_some(other));
                }
                zoned().filter(|other| earlier.last() == Some(&zone(other))).collect()
            }
        })
    }
}

fn pools_of(root: &Stack) -> BTreeMap<&str, &Stack> {
    let children = root.children.iter().filter_map(|(id, child)| Some((&**id, child.as_ref()?)));
    children.filter(|(_, child)| Role::of(child) == Some(Role::Pool)).collect()
}

fn is_output_of(pool: &str, output: &str) -> bool {
    output.strip_prefix("NodePool").and_then(|rest| rest.strip_prefix(pool)).is_some_and(|rest| OUTPUTS.contains(&rest))
}

fn add_pool(root: &mut Stack, pool: &Nodes, model_parent: &Stack, (model_id, model): (&str, &Stack)) {
    let id = stack_id(&pool.name);
    let replace_text = |text: &str| {
        let text = replace_word(&replace_word(text, &model.name, &pool.name), model_id, &id);
        text.replace(&format!("NodePool{model_id}"), &format!("NodePool{id}"))
    };
    let (template, from) = (&mut root.template.root, &model_parent.template.root);
    copy_entries(template, &["Resources"], from, |key| key == model_id, &replace_text);
    copy_entries(template, &["Outputs"], from, |key| is_output_of(model_id, key), &replace_text);
    let mut stack = Stack { name: pool.name.clone(), parts: BTreeMap::new(), ..model.clone() };
    for section in ["Resources", "Outputs"] {
        let entries = model.template.root.get(section).entries().iter();
        let renamed = entries.map(|(key, value)| {
            (
                key.clone(),
                value.rewritten(&mut |value| Some(replace_word(value.text()?, &model.name, &pool.name).into())),
            )
        });
        stack.template.root.set(&[section], Value::map(renamed));
    }
    root.children.insert(id.into(), Some(stack));
}

fn replace_word(text: &str, word: &str, with: &str) -> String {
    let (mut replaced, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let (before, after) =
            (text.get(..start).unwrap_or_default(), text.get(start + word.len()..).unwrap_or_default());
        if !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric) {
            replaced.extend([text.get(done..start).unwrap_or_default(), with]);
            done = start + word.len();
        }
    }
    replaced + text.get(done..).unwrap_or_default()
}
