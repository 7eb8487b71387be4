//! The subnets that kube-aws manages.

use super::nodes::reference;
use super::{Projection, child, copy_entries, edit, remove_entries, set_literal};
use crate::Stack;
use crate::kube_aws::Role;
use crate::kube_aws::settings::Subnet;
use crate::report::Gap;
use crate::value::Value;

/// What follows a subnet's ID in those of the resources and outputs that come with it.
const COMPANIONS: [&str; 8] = [
    "",
    "RouteTable",
    "RouteTableAssociation",
    "RouteToInternet",
    "RouteToNatGateway",
    "NatGateway",
    "NatGatewayEIP",
    "NatGatewayRoute",
];

impl Projection<'_> {
    pub(super) fn network(&mut self, root: &mut Stack) {
        let Some(stack) = child(root, Role::Network).filter(|_| !self.settings.subnets.is_empty()) else {
            let text = "Subnets are not compared: cluster.yaml lists none, or there is no network stack.".to_owned();
            if self.settings.subnets.is_empty() && child(root, Role::Network).is_none() {
                return self.gaps.push(Gap::of_detail(text));
            }
            return self.leave_out("key:subnets", text);
        };
        let deployed = stack.template.root.clone();
        let template = &mut stack.template.root;
        let subnets = deployed.get("Resources").filtered(|_, resource| resource.get("Type").is("AWS::EC2::Subnet"));
        let managed: Vec<&Subnet> = self.settings.subnets.iter().filter(|subnet| subnet.is_managed()).collect();
        for (id, _) in
            subnets.entries().iter().filter(|(id, _)| managed.iter().all(|subnet| subnet.logical_id() != **id))
        {
            for section in ["Resources", "Outputs"] {
                remove_entries(template, &[section], |key| comes_with(id, key));
            }
        }
        for subnet in managed {
            let id = subnet.logical_id();
            if subnets.get(&id).is_null() {
                let is_alike =
                    |other: &Value| other.at(&["Properties", "MapPublicIpOnLaunch"]).is("true") != subnet.private;
                match subnets.entries().iter().find(|(_, other)| is_alike(other)) {
                    Some((model, _)) => ["Resources", "Outputs"].iter().for_each(|section| {
                        copy_entries(template, &[section], &deployed, |key| comes_with(model, key), &|text| {
                            text.replace(&**model, &id)
                        });
                    }),
                    None => template.set(&["Resources", &id, "Type"], "AWS::EC2::Subnet".into()),
                }
            }
            edit(template, &id, |resource| {
                for (key, value) in
                    [("AvailabilityZone", &subnet.availability_zone), ("CidrBlock", &subnet.instance_cidr)]
                {
                    value.iter().for_each(|value| set_literal(resource, &["Properties", key], Some(value)));
                }
            });
        }
        if let Some(control_plane) = child(root, Role::ControlPlane) {
            self.balancers(&mut control_plane.template.root, &subnets);
        }
    }

    /// A balancer that is in every public subnet is taken to be there by default, and so follows them.
    fn balancers(&self, template: &mut Value, deployed_subnets: &Value) {
        let public = deployed_subnets
            .entries()
            .iter()
            .filter(|(_, subnet)| subnet.at(&["Properties", "MapPublicIpOnLaunch"]).is("true"));
        let before: Vec<Value> =
            public.map(|(id, _)| reference(&Subnet { name: id.to_string(), ..Subnet::default() })).collect();
        let after: Vec<Value> = self.settings.subnets.iter().filter(|subnet| !subnet.private).map(reference).collect();
        let is_same_set = |a: &[Value], b: &[Value]| a.len() == b.len() && a.iter().all(|subnet| b.contains(subnet));
        for (id, resource) in template.get("Resources").clone().entries() {
            let subnets = resource.at(&["Properties", "Subnets"]).items();
            if !subnets.is_empty() && is_same_set(subnets, &before) && !is_same_set(subnets, &after) {
                template.set(&["Resources", id, "Properties", "Subnets"], Value::list(after.clone()));
            }
        }
    }
}

fn comes_with(subnet: &str, id: &str) -> bool {
    id.strip_prefix(subnet).is_some_and(|rest| COMPANIONS.contains(&rest))
}
