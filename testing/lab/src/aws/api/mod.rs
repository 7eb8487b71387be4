//! The Query protocol: form-encoded requests in, XML documents out.

mod autoscaling;
mod cloudformation;
mod ec2;
mod elastic_ip;
mod elb;
mod request;
mod xml;

pub(super) use request::Request;
use xml::Xml;

use super::world::{Outcome, Refusal, World};

const REQUEST_ID: &str = "7c6e177f-f082-11e1-ac58-3714b0000000";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Api {
    AutoScaling,
    CloudFormation,
    Ec2,
    ClassicElb,
    ElbV2,
}

impl Api {
    pub fn with_version(version: &str) -> Option<Self> {
        [Self::AutoScaling, Self::CloudFormation, Self::Ec2, Self::ClassicElb, Self::ElbV2]
            .into_iter()
            .find(|api| api.version() == version)
    }

    fn version(self) -> &'static str {
        match self {
            Self::AutoScaling => "2011-01-01",
            Self::CloudFormation => "2010-05-15",
            Self::Ec2 => "2016-11-15",
            Self::ClassicElb => "2012-06-01",
            Self::ElbV2 => "2015-12-01",
        }
    }

    pub fn signing_name(self) -> &'static str {
        match self {
            Self::AutoScaling => "autoscaling",
            Self::CloudFormation => "cloudformation",
            Self::Ec2 => "ec2",
            Self::ClassicElb | Self::ElbV2 => "elasticloadbalancing",
        }
    }

    pub fn perform(self, world: &mut World, request: &Request) -> Outcome<String> {
        let result = match self {
            Self::AutoScaling => autoscaling::perform(world, request),
            Self::CloudFormation => cloudformation::perform(world, request),
            Self::Ec2 => ec2::perform(world, request),
            Self::ClassicElb => elb::perform_classic(world, request),
            Self::ElbV2 => elb::perform_v2(world, request),
        }?;
        let action = request.action();
        let content = match self {
            Self::Ec2 => Xml::new().text("requestId", REQUEST_ID).then(result),
            _ => Xml::new()
                .child(&format!("{action}Result"), result)
                .child("ResponseMetadata", Xml::new().text("RequestId", REQUEST_ID)),
        };
        Ok(content.into_document(&format!("{action}Response"), Some(&self.namespace())))
    }

    pub fn error_document(self, refusal: &Refusal) -> String {
        let error = Xml::new().text("Code", &refusal.code).text("Message", &refusal.message);
        match self {
            Self::Ec2 => Xml::new()
                .child("Errors", Xml::new().child("Error", error))
                .text("RequestID", REQUEST_ID)
                .into_document("Response", None),
            _ => Xml::new()
                .child("Error", Xml::new().text("Type", "Sender").then(error))
                .text("RequestId", REQUEST_ID)
                .into_document("ErrorResponse", Some(&self.namespace())),
        }
    }

    fn namespace(self) -> String {
        format!("http://{}.amazonaws.com/doc/{}/", self.signing_name(), self.version())
    }
}

fn unknown_action(request: &Request) -> Refusal {
    Refusal::new("InvalidAction", format!("The stand-in does not have the action {}", request.action()))
}
