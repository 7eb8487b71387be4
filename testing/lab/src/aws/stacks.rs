//! CloudFormation stacks. They are records: their resources are not created.

use std::collections::BTreeMap;

use super::FakeAws;
use super::world::ACCOUNT;

#[derive(Clone, Debug)]
pub struct StackSpec {
    pub name: String,
    pub template: String,
    pub status: String,
    pub parameters: BTreeMap<String, String>,
    /// Physical IDs by logical ID. That of a nested stack is what [`FakeAws::put_stack`] returned for it.
    pub resources: BTreeMap<String, String>,
}

impl StackSpec {
    pub fn new(name: &str, template: &str) -> Self {
        Self {
            name: name.to_owned(),
            template: template.to_owned(),
            status: "CREATE_COMPLETE".to_owned(),
            parameters: BTreeMap::new(),
            resources: BTreeMap::new(),
        }
    }
}

impl FakeAws {
    /// Creates or overwrites a stack, and returns its ID.
    pub fn put_stack(&self, spec: StackSpec) -> String {
        let id = format!("arn:aws:cloudformation:{}:{ACCOUNT}:stack/{}/0a1b2c3d", self.cloud.region, spec.name);
        self.cloud.world().stacks.insert(id.clone(), spec);
        id
    }
}
