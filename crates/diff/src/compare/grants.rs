//! The properties that grant access without a policy statement.

/// Each field but the first two lists the properties that fill one column of the IAM table. A word in lower case stands
/// for itself.
pub struct GrantingProperties {
    pub kind: &'static str,
    pub effect: &'static str,
    pub actions: &'static str,
    pub resource: &'static str,
    pub principal: &'static str,
    pub condition: &'static str,
}

const fn row(kind: &'static str, effect: &'static str, columns: [&'static str; 4]) -> GrantingProperties {
    let [actions, resource, principal, condition] = columns;
    GrantingProperties { kind, effect, actions, resource, principal, condition }
}

/// An empty type stands for every type.
#[rustfmt::skip]
pub const GRANTS: [GrantingProperties; 31] = [
    row("", "Attach", ["ManagedPolicyArns", "", "", ""]),
    row("", "Boundary", ["PermissionsBoundary", "", "", ""]),
    row("AWS::Cognito::IdentityPoolRoleAttachment", "Assume", ["Roles RoleMappings", "", "IdentityPoolId", ""]),
    row("AWS::Cognito::UserPoolGroup", "Assume", ["RoleArn", "", "GroupName", ""]),
    row("AWS::EC2::Instance", "Assume", ["IamInstanceProfile", "", "", ""]),
    row("AWS::EC2::VPCEndpointServicePermissions", "Allow", ["connect", "ServiceId", "AllowedPrincipals", ""]),
    row("AWS::ECS::TaskDefinition", "Assume", ["TaskRoleArn ExecutionRoleArn", "", "", ""]),
    row("AWS::EKS::AccessEntry", "Attach", ["AccessPolicies KubernetesGroups", "ClusterName", "PrincipalArn", ""]),
    row("AWS::EKS::PodIdentityAssociation", "Assume", ["RoleArn TargetRoleArn", "ClusterName", "Namespace ServiceAccount", ""]),
    row("AWS::Events::EventBusPolicy", "Allow", ["Action", "EventBusName", "Principal", "Condition"]),
    row("AWS::IAM::AccessKey", "Key", ["UserName", "", "", "Status"]),
    row("AWS::IAM::InstanceProfile", "Assume", ["Roles", "", "", ""]),
    row("AWS::IAM::OIDCProvider", "Trust", ["Url", "", "ClientIdList", ""]),
    row("AWS::IAM::User", "Join", ["Groups", "", "", ""]),
    row("AWS::IAM::UserToGroupAddition", "Join", ["GroupName", "", "Users", ""]),
    row("AWS::IdentityStore::GroupMembership", "Join", ["GroupId", "", "MemberId", ""]),
    row("AWS::IoT::PolicyPrincipalAttachment", "Attach", ["PolicyName", "", "Principal", ""]),
    row("AWS::LakeFormation::Permissions", "Allow", ["Permissions PermissionsWithGrantOption", "Resource", "DataLakePrincipal", ""]),
    row("AWS::LakeFormation::PrincipalPermissions", "Allow", ["Permissions PermissionsWithGrantOption", "Resource", "Principal", ""]),
    row("AWS::Lambda::Function", "Assume", ["Role", "", "", ""]),
    row("AWS::Lambda::LayerVersionPermission", "Allow", ["Action", "LayerVersionArn", "Principal", "OrganizationId"]),
    row("AWS::Lambda::Permission", "Allow", ["Action", "FunctionName", "Principal", "SourceArn SourceAccount PrincipalOrgID FunctionUrlAuthType"]),
    row("AWS::Lambda::Url", "Authenticate", ["AuthType", "TargetFunctionArn", "", ""]),
    row("AWS::OpenSearchServerless::AccessPolicy", "Allow", ["Policy", "", "", ""]),
    row("AWS::RAM::ResourceShare", "Allow", ["share PermissionArns", "ResourceArns", "Principals", ""]),
    row("AWS::S3::AccessGrant", "Allow", ["Permission", "AccessGrantsLocationId AccessGrantsLocationConfiguration", "Grantee", ""]),
    row("AWS::S3::Bucket", "ACL", ["AccessControl", "", "", ""]),
    row("AWS::S3::Bucket", "Block", ["PublicAccessBlockConfiguration", "", "", ""]),
    row("AWS::SSO::Assignment", "Attach", ["PermissionSetArn", "TargetId", "PrincipalId", ""]),
    row("AWS::SSO::PermissionSet", "Attach", ["ManagedPolicies CustomerManagedPolicyReferences", "", "", ""]),
    // What SAM's connector becomes.
    row("AWS::IAM::ManagedPolicy", "Allow", ["Permissions", "Destination", "Source", ""]),
];

/// The properties that say whom an identity policy is attached to.
pub const HOLDERS: [&str; 6] = ["Roles", "Users", "Groups", "RoleName", "UserName", "GroupName"];
/// The properties that say what a resource policy is attached to.
pub const TARGETS: [&str; 6] = ["Bucket", "Queue", "Queues", "ResourceArn", "SecretId", "Topics"];
