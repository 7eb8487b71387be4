//! Which fields of a copy are ours, and which the member's.

use anyhow::Result;
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::fixture::*;

pub async fn what_members_own_survives(fixture: &Fixture) -> Result<()> {
    fixture.namespace("own").await?;
    let spec = json!({"type": "NodePort", "selector": {"app": "a", "tier": "b"}, "ports": [{"port": 80}]});
    let service = fixture.put("Service", "own/web", json!({"template": {"spec": spec}})).await?;
    let batch = fixture.put("Job", "own/batch", json!({"template": job()})).await?;
    fixture.state(&service, EVERYWHERE).await?;
    fixture.state(&batch, EVERYWHERE).await?;
    let assigned = async || {
        let mut values = Vec::new();
        for member in &fixture.members {
            let (service, job) = (member.get("services/own/web").await?, member.get("jobs/own/batch").await?);
            values.extend(
                [
                    &service["spec"]["clusterIP"],
                    &service["spec"]["ports"][0]["nodePort"],
                    &job["spec"]["selector"],
                    &service["metadata"]["labels"]["local"],
                ]
                .map(Value::clone),
            );
        }
        anyhow::Ok(values)
    };
    for member in &fixture.members {
        member.merge("services/own/web", &json!({"metadata": {"labels": {"local": "yes"}}})).await?;
    }
    let before = assigned().await?;
    assert!(!before.contains(&Value::Null));

    fixture.edit(&service, json!({"template": {"spec": {"selector": {"tier": null}}}})).await?;
    fixture.edit(&batch, json!({"template": {"spec": {"backoffLimit": 2}}})).await?;
    for member in &fixture.members {
        expect(member, "services/own/web", "/spec/selector", json!({"app": "a"})).await?;
        expect(member, "jobs/own/batch", "/spec/backoffLimit", 2).await?;
    }
    assert_eq!(assigned().await?, before);
    Ok(())
}

pub async fn annotations_and_secret_keys_are_withdrawn(fixture: &Fixture) -> Result<()> {
    fixture.namespace("keys").await?;
    let template =
        json!({"metadata": {"annotations": {"ours": "1"}}, "data": {"a": "YQ=="}, "stringData": {"b": "b", "c": "c"}});
    let (secret, copy) = (fixture.put("Secret", "keys/s", json!({"template": template})).await?, "secrets/keys/s");
    for member in &fixture.members {
        expect(member, copy, "/metadata/annotations/ours", "1").await?;
        member.merge(copy, &json!({"metadata": {"annotations": {"theirs": "2"}}})).await?;
    }
    // The first withdrawal follows a POST, and the second an apply.
    for (key, left) in [("c", json!({"a": "YQ==", "b": "Yg=="})), ("b", json!({"a": "YQ=="}))] {
        fixture.edit(&secret, json!({"template": {"metadata": null, "stringData": {key: null}}})).await?;
        for member in &fixture.members {
            expect(member, copy, "/data", left.clone()).await?;
            assert_eq!(
                field(member, copy, "/metadata/annotations").await?,
                json!({"theirs": "2", "stanchion.dev/origin": "created"})
            );
        }
    }

    fixture.edit(&secret, json!({"template": {"data": {"a": "hunter2!"}}})).await?;
    fixture.says(&secret, "data.a: write it in base64").await?;
    fixture.edit(&secret, json!({"template": {"data": {"a": "aHVudGVy"}, "immutable": "aHVudGVy"}})).await?;
    fixture.state(&secret, "CheckClusters: cluster1=UpdateFailed cluster2=UpdateFailed cluster3=UpdateFailed").await?;
    let told = format!(
        "{}{:?}{}",
        field(&fixture.host, &secret, "/status").await?,
        fixture.host.list("events/keys").await?,
        fixture.log()
    );
    assert!(!told.contains("hunter2") && !told.contains("aHVudGVy"), "{told}");
    fixture.host.delete(&secret).await
}

pub async fn replicas_are_retained(fixture: &Fixture) -> Result<()> {
    fixture.namespace("retain").await?;
    let mut template = workload("a", 1);
    template["spec"]["template"]["spec"]["nodeSelector"] = json!({"never": "true"});
    let (object, copy) = (
        fixture.put("Deployment", "retain/a", json!({"retainReplicas": true, "template": template})).await?,
        "deployments/retain/a",
    );
    fixture.state(&object, EVERYWHERE).await?;
    for member in &fixture.members[1..] {
        member.merge(&format!("{copy}/scale"), &json!({"spec": {"replicas": 2}})).await?;
    }
    fixture.edit(&object, json!({"template": {"spec": {"replicas": 3, "minReadySeconds": 5}}})).await?;
    for (member, replicas) in fixture.members.iter().zip([1, 2, 2]) {
        expect(member, copy, "/spec/minReadySeconds", 5).await?;
        assert_eq!(field(member, copy, "/spec/replicas").await?, replicas);
    }
    fixture.edit(&object, json!({"retainReplicas": false, "template": {"spec": {"replicas": 0}}})).await?;
    for member in &fixture.members {
        expect(member, copy, "/spec/replicas", 0).await?;
        member.merge(&format!("{copy}/scale"), &json!({"spec": {"replicas": 1}})).await?;
        expect(member, copy, "/spec/replicas", 0).await?;
    }
    Ok(())
}

pub async fn a_bound_claim_grows(fixture: &Fixture) -> Result<()> {
    fixture.namespace("claims").await?;
    fixture.enable("pvc", "PersistentVolumeClaim").await?;
    let volume = json!({
        "storageClassName": "local",
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "10Gi"},
        "hostPath": {"path": "/var/lib/unused"},
    });
    for member in &fixture.members {
        member
            .create(&plain(
                "StorageClass",
                "/local",
                json!({"provisioner": "example.com/none", "allowVolumeExpansion": true}),
            ))
            .await?;
        member.create(&plain("PersistentVolume", "/disk", json!({"spec": volume}))).await?;
    }
    let size = |size| {
        json!({"template": {"spec": {
            "storageClassName": "local",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
        }}})
    };
    let (claim, copy) = (
        fixture.put("PersistentVolumeClaim", "claims/data", size("10Gi")).await?,
        "persistentvolumeclaims/claims/data",
    );
    for member in &fixture.members {
        expect(member, copy, "/status/phase", "Bound").await?;
    }
    fixture.edit(&claim, size("15Gi")).await?;
    for member in &fixture.members {
        expect(member, copy, "/spec/resources/requests/storage", "15Gi").await?;
        assert_eq!(field(member, copy, "/spec/volumeName").await?, "disk");
    }
    Ok(())
}

pub async fn a_refused_update_is_shown_and_reruns_nothing(fixture: &Fixture) -> Result<()> {
    fixture.namespace("jobs").await?;
    let object = fixture.put("Job", "jobs/once", json!({"template": job()})).await?;
    fixture.state(&object, EVERYWHERE).await?;
    let uid = field(&fixture.members[0], "jobs/jobs/once", "/metadata/uid").await?;
    let mut changed = job();
    changed["spec"]["template"]["spec"]["containers"][0]["image"] = "other".into();
    fixture.edit(&object, json!({"template": changed})).await?;
    fixture.state(&object, "CheckClusters: cluster1=UpdateFailed cluster2=UpdateFailed cluster3=UpdateFailed").await?;
    fixture.says(&object, "field is immutable").await?;
    fixture.warned("jobs", "once", "field is immutable").await?;
    let table = fixture.fed.run("status -n jobs --failing").await?;
    let row = table.lines().find(|line| line.starts_with("FederatedJob jobs/once\t")).unwrap_or_default();
    assert_eq!(
        row.split_whitespace().skip(2).collect::<Vec<_>>(),
        ["CheckClusters", "UpdateFailed", "UpdateFailed", "UpdateFailed"],
        "{table}"
    );
    contains(&table, "1 of 2 objects are ready")?;

    fixture.edit(&object, json!({"template": job()})).await?;
    fixture.state(&object, EVERYWHERE).await?;
    assert_eq!(field(&fixture.members[0], "jobs/jobs/once", "/metadata/uid").await?, uid);
    Ok(())
}

pub async fn what_cannot_be_applied_is_merged(fixture: &Fixture) -> Result<()> {
    fixture.namespace("merge").await?;
    let copy = "deployments/merge/a";
    let object = fixture.put("Deployment", "merge/a", json!({"template": workload("a", 0)})).await?;
    fixture.state(&object, EVERYWHERE).await?;
    let mut template = workload("a", 0);
    // Kubernetes 1.21 has no `os`, and none of them can apply a repeated name.
    template["spec"]["template"]["spec"]["os"] = json!({"name": "linux"});
    template["spec"]["minReadySeconds"] = 3.into();
    let variable = json!({"name": "A", "value": "1"});
    let mut repeated = pod_template("a")["spec"]["containers"].clone();
    repeated[0]["env"] = json!([variable, variable]);
    let steps = [
        (template, "/spec/minReadySeconds", json!(3)),
        (json!({"spec": {"strategy": {"type": "Recreate"}}}), "/spec/strategy", json!({"type": "Recreate"})),
        (
            json!({"spec": {"minReadySeconds": null, "template": {"spec": {"containers": repeated}}}}),
            "/spec/minReadySeconds",
            Value::Null,
        ),
    ];
    for (edit, pointer, value) in steps {
        fixture.edit(&object, json!({"template": edit})).await?;
        fixture.state(&object, EVERYWHERE).await?;
        for member in &fixture.members {
            assert_eq!(field(member, copy, pointer).await?, value);
        }
    }
    Ok(())
}

pub async fn damage_is_repaired_but_a_fight_is_limited(fixture: &Fixture) -> Result<()> {
    fixture.namespace("damage").await?;
    let (object, copy) =
        (fixture.put("ConfigMap", "damage/a", json!({"template": {"data": {"a": "1"}}})).await?, "configmaps/damage/a");
    let mut unpaused = workload("b", 0);
    unpaused["spec"]["paused"] = false.into();
    fixture.state(&fixture.put("Deployment", "damage/b", json!({"template": unpaused})).await?, EVERYWHERE).await?;
    fixture.state(&object, EVERYWHERE).await?;
    for member in &fixture.members {
        for damage in [json!({"data": {"a": "2"}}), json!({"data": null}), json!({"metadata": {"labels": null}})] {
            member.merge(copy, &damage).await?;
            expect(member, copy, "/data/a", "1").await?;
            expect(member, copy, MANAGED, "true").await?;
        }
        member.delete(copy).await?;
        expect(member, copy, "/data/a", "1").await?;
        member.merge("deployments/damage/b", &json!({"spec": {"paused": true}})).await?;
        expect(member, "deployments/damage/b", "/spec/paused", Value::Null).await?;
    }

    // The limit is a rate, so the fight must be fast even on a loaded machine: each round waits for a watch event.
    let mut events = Box::pin(fixture.members[0].watch("configmaps/damage").await?);
    let fight = async {
        for _ in 0..1000 {
            fixture.members[0].merge(copy, &json!({"data": {"a": "mine"}})).await?;
            while !events.try_next().await?.is_none_or(|event| event.contains(r#""a":"1""#)) {}
        }
        anyhow::bail!("every round was repaired")
    };
    tokio::select! {
        ended = fight => return ended,
        limited = fixture.says(&object, "keeps undoing our changes") => limited?,
    }
    fixture.edit(&object, json!({"template": {"data": {"a": "3"}}})).await?;
    expect(&fixture.members[0], copy, "/data/a", "3").await
}
