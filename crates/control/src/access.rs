//! Asks the API server what our own account may do, as `kubectl auth can-i` does.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};

use crate::write::{DEADLINE, RequestError, with_timeout};

/// `resource` may name a subresource, as in `pods/portforward`. No `namespace` means all of them.
pub async fn can_i(
    client: &Client,
    verb: &str,
    group: &str,
    resource: &str,
    namespace: Option<&str>,
) -> Result<bool, RequestError> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some(group.to_owned()),
        resource: Some(resource.to_owned()),
        subresource: Some(subresource.to_owned()),
        namespace: namespace.map(str::to_owned),
        ..ResourceAttributes::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
    let (reviews, review) = (Api::all(client.clone()), SelfSubjectAccessReview { spec, ..Default::default() });
    let reply = with_timeout(DEADLINE, reviews.create(&PostParams::default(), &review)).await?;
    Ok(reply.status.is_some_and(|status| status.allowed))
}
