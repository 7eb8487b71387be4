//! Kubernetes YAML means what it means to the real kubectl.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use stanchion_lab::tools::Tool;
use stanchion_lab::{program, requirements};

use crate::program::*;

const SCALARS: &str = "y Y yes Yes YES yEs n N no No NO on On ON off Off OFF true True TRUE tRUE false False FALSE \
    0 -0 +5 0400 -0400 08 0_8 0o17 0O17 0x1f 0X1F -0x1f 0x 0x-1 0b11 -0b11 0B1 0b-1 0b2 1_000 1__0 1_ _1 -_1 +-1 \
    1.0 1. 1.10 .5 -.5 .5_0 ._5 -0.0 1e3 1E+3 1e6 1e-5 1e-7 1e21 1e999 1e 0x1p3 +inf nan 1:30 1.2.3 012345678901 \
    2001-01-01 2001-01-01T00:00:00Z 9223372036854775807 -9223372036854775808 123456789012345678901 = 500m 10%";

const STRUCTURES: [&str; 12] = [
    "[~, null, Null, NULL, nULL, 9223372036854775808, 0xffffffffffffffff, <<]",
    "[!!int '3', !!float 1, !!bool 'yes', !!str 010, !!null '', !!binary aGk=]",
    "{a: 1, <<: {a: 2}}",
    "{<<: {a: 2}, a: 1}",
    "{<<: [{a: 2}, {a: 3, b: 3}]}",
    "{<<: {a: 2}, <<: {a: 3}}",
    "{'<<': a, 'null': b, '~': c, '': d}",
    "{a: &shared {on: 0644}, b: *shared}",
    "|\n    yes\n\n",
    ">-\n    0400\n",
    "\"a\\n  b \\n\\n\"",
    "\" a\\u2028b\\u0085c\\td\"",
];

fn object_with(spec: &str) -> String {
    object("example.com/v1", "Thing", &format!("spec:\n{spec}"))
}

/// What a command prints for `-f FILE`.
fn output_for(binary: &Path, arguments: &str, yaml: &str) -> Result<String> {
    let home = folder(&[("object.yaml", yaml)]);
    let mut command = program::command(binary, &format!("{arguments} -f object.yaml"), home.path());
    program::run_blocking(&mut command, &[])?.succeeded()
}

/// The object that kubectl would send for that file.
fn kubectl_reads(kubectl: &Path, yaml: &str) -> Result<Value> {
    Ok(serde_json::from_str(&output_for(kubectl, "patch --local --type merge --patch {} -o json", yaml)?)?)
}

fn federate(yaml: &str) -> Result<String> {
    output_for(STANCHION.as_ref(), "fed federate", yaml)
}

#[test]
fn federate_reads_and_prints_every_spelling_as_kubectl_reads_it() -> Result<()> {
    let Some(kubectl) = requirements::tool(Tool::Kubectl)? else { return Ok(()) };
    let forms = |it: &str| [it.to_owned(), format!("'{it}'"), format!("\n    {it}: key"), format!("\n    '{it}': key")];
    let values: Vec<_> = SCALARS.split_whitespace().flat_map(forms).chain(STRUCTURES.map(String::from)).collect();
    let lines = values.iter().enumerate().map(|(index, value)| format!("  v{index}: {value}\n"));
    let yaml = object_with(&lines.collect::<String>());

    let (original, federated) = (kubectl_reads(&kubectl, &yaml)?, kubectl_reads(&kubectl, &federate(&yaml)?)?);
    for (index, value) in values.iter().enumerate() {
        let (field, template) = (format!("v{index}"), &federated["spec"]["template"]);
        assert!(original["spec"].get(&field).is_some(), "{value}");
        assert_eq!(template["spec"].get(&field), original["spec"].get(&field), "{value}");
    }
    Ok(())
}

#[test]
fn what_kubectl_refuses_is_refused() -> Result<()> {
    let Some(kubectl) = requirements::tool(Tool::Kubectl)? else { return Ok(()) };
    for value in [".inf", "-.INF", ".nan", "{null: a}", "{~: a}", "!!binary '%'"] {
        let yaml = object_with(&format!("  v: {value}"));
        assert!(kubectl_reads(&kubectl, &yaml).is_err(), "{value}");
        assert!(federate(&yaml).unwrap_err().to_string().contains("object.yaml:5: "), "{value}");
    }
    Ok(())
}

#[test]
fn a_pods_octal_mode_and_its_yes_survive_federate() -> Result<()> {
    let printed = federate(&object("v1", "Pod", "spec: {hostNetwork: yes, volumes: [{secret: {defaultMode: 0400}}]}"))?;
    let spec = json!({"hostNetwork": true, "volumes": [{"secret": {"defaultMode": 256}}]});
    assert_eq!(serde_saphyr::from_str::<Value>(&printed)?["spec"]["template"]["spec"], spec);
    Ok(())
}

#[test]
fn check_reads_each_tools_objects_as_kubectl_does() {
    expect(&etcd("EtcdCluster", "spec:\n  size: 010"), &["5 error spec.size: set it between 1 and 7"]);
    expect(&preference("spec: {targetKind: FederatedDeployment, totalReplicas: 0b11, rebalance: on}"), &[]);
    expect(&preference("spec:\n  totalReplicas: .inf"), &["5 error spec.totalReplicas: kubectl refuses .inf"]);
    let masters =
        kops("InstanceGroup", "spec:\n  role: Master\n  minSize: 010\n  rollingUpdate: {maxUnavailable: 0x2}");
    expect(&masters, &["7 warning spec.rollingUpdate.maxUnavailable: unlike kops"]);
    expect(&object("example.com/v1", "Thing", "spec: .inf"), &[]);
}
