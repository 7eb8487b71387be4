//! The services we call, and where AWS serves them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    AutoScaling,
    CloudFormation,
    Ec2,
    ClassicElb,
    ElbV2,
    S3,
}

impl Service {
    pub(crate) const ALL: [Self; 6] =
        [Self::AutoScaling, Self::CloudFormation, Self::Ec2, Self::ClassicElb, Self::ElbV2, Self::S3];

    /// The SDKs' name for it, from which `AWS_ENDPOINT_URL_<SERVICE>` is derived.
    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::AutoScaling => "Auto Scaling",
            Self::CloudFormation => "CloudFormation",
            Self::Ec2 => "EC2",
            Self::ClassicElb => "Elastic Load Balancing",
            Self::ElbV2 => "Elastic Load Balancing v2",
            Self::S3 => "S3",
        }
    }

    /// Its name in host names and signatures.
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::AutoScaling => "autoscaling",
            Self::CloudFormation => "cloudformation",
            Self::Ec2 => "ec2",
            Self::ClassicElb | Self::ElbV2 => "elasticloadbalancing",
            Self::S3 => "s3",
        }
    }

    pub(crate) fn api_version(self) -> &'static str {
        match self {
            Self::AutoScaling => "2011-01-01",
            Self::CloudFormation => "2010-05-15",
            Self::Ec2 => "2016-11-15",
            Self::ClassicElb => "2012-06-01",
            Self::ElbV2 => "2015-12-01",
            Self::S3 => "2006-03-01",
        }
    }

    pub(crate) fn public_endpoint(self, region: &str, EndpointVariant { fips, dual_stack }: EndpointVariant) -> String {
        let partition = PARTITIONS.into_iter().find(|(prefix, ..)| region.starts_with(prefix));
        let (_, domain, dual_stack_domain) = partition.unwrap_or(("", "amazonaws.com", "api.aws"));
        // GovCloud's usual endpoints are its FIPS ones, but for S3.
        let is_fips_anyway = region.starts_with("us-gov-") && self != Self::S3 && !dual_stack;
        let name = format!("{}{}", self.prefix(), if fips && !is_fips_anyway { "-fips" } else { "" });
        match (dual_stack, self) {
            (false, _) => format!("https://{name}.{region}.{domain}"),
            (true, Self::S3) => format!("https://{name}.dualstack.{region}.{domain}"),
            (true, _) => format!("https://{name}.{region}.{dual_stack_domain}"),
        }
    }
}

/// Which of a service's public endpoints to use.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct EndpointVariant {
    pub fips: bool,
    /// With IPv6 as well as IPv4.
    pub dual_stack: bool,
}

/// Regions outside `amazonaws.com`, by prefix, with their usual and their dual-stack domain. GovCloud is inside it.
const PARTITIONS: [(&str, &str, &str); 6] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
];

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hosts are those that botocore resolves.
    #[test]
    fn endpoints_follow_the_regions_partition_and_the_variant() {
        use Service::*;
        for (service, region, fips, dual_stack, host) in [
            (Ec2, "eu-west-1", false, false, "ec2.eu-west-1.amazonaws.com"),
            (Ec2, "us-east-1", true, false, "ec2-fips.us-east-1.amazonaws.com"),
            (AutoScaling, "us-east-1", false, true, "autoscaling.us-east-1.api.aws"),
            (CloudFormation, "cn-north-1", false, true, "cloudformation.cn-north-1.api.amazonwebservices.com.cn"),
            (ElbV2, "us-gov-west-1", true, false, "elasticloadbalancing.us-gov-west-1.amazonaws.com"),
            (ElbV2, "us-gov-west-1", true, true, "elasticloadbalancing-fips.us-gov-west-1.api.aws"),
            (S3, "cn-north-1", false, false, "s3.cn-north-1.amazonaws.com.cn"),
            (S3, "us-gov-west-1", true, false, "s3-fips.us-gov-west-1.amazonaws.com"),
            (S3, "us-east-1", true, true, "s3-fips.dualstack.us-east-1.amazonaws.com"),
        ] {
            let endpoint = service.public_endpoint(region, EndpointVariant { fips, dual_stack });
            assert_eq!(endpoint, format!("https://{host}"));
        }
    }
}
