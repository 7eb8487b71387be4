//! The reading actions of CloudFormation.

use super::request::Paging;
use super::{Request, Xml, unknown_action};
use crate::aws::StackSpec;
use crate::aws::world::{Outcome, Refusal, World};

/// CloudFormation lets no caller choose the size of a page.
const RESOURCES: Paging = Paging { parameter: "", allowed: 100..=100, default: 100 };

pub(super) fn perform(world: &World, request: &Request) -> Outcome<Xml> {
    let named = || {
        let name: String = request.required("StackName")?;
        let found = world.stacks.iter().find(|(id, stack)| **id == name || stack.name == name);
        found.ok_or_else(|| Refusal::invalid(format!("Stack with id {name} does not exist")))
    };
    match request.action() {
        "DescribeStacks" => Ok(Xml::new().members("Stacks", [stack_xml(named()?)])),
        "GetTemplate" => Ok(Xml::new().text("TemplateBody", named()?.1.template.replace(|c: char| !c.is_ascii(), "?"))),
        "ListStackResources" => {
            let resources = named()?.1.resources.iter().map(|(logical, physical)| {
                (logical, Xml::new().text("LogicalResourceId", logical).text("PhysicalResourceId", physical))
            });
            let (page, token) = request.page(&RESOURCES, world.page_limit, resources)?;
            Ok(Xml::new().members("StackResourceSummaries", page).optional("NextToken", token))
        }
        _ => Err(unknown_action(request)),
    }
}

fn stack_xml((id, stack): (&String, &StackSpec)) -> Xml {
    let parameters =
        stack.parameters.iter().map(|(key, value)| Xml::new().text("ParameterKey", key).text("ParameterValue", value));
    Xml::new()
        .text("StackId", id)
        .text("StackName", &stack.name)
        .text("StackStatus", &stack.status)
        .members("Parameters", parameters)
}
