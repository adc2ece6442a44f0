use anyhow::Result;
use kube::api::PostParams;
use serde_json::{Value, json};
use serin_testbed::{Behaviour, Testbed};

const SERVING: &str = "serving.knative.dev/v1";

/// The cases are requests to real Knative 1.23 and its replies.
#[tokio::test]
async fn replies_as_real_knative_did() -> Result<()> {
    let testbed = Testbed::shared().await?;
    let namespace = testbed.namespace("admission").await?;
    let knative = testbed.knative();
    let service = knative
        .create_service(&namespace, "val", Behaviour::healthy())
        .await?;
    let cases: Vec<Value> = serde_json::from_str(include_str!("fixtures/webhook-cases.json"))?;
    assert!(!cases.is_empty());
    for case in cases {
        let name = &case["case"];
        match service.set_traffic(case["sent"].clone()).await {
            Ok(stored) => assert_eq!(stored["spec"]["traffic"], case["stored"], "{name}"),
            Err(error) => {
                let kube::Error::Api(refusal) = error.downcast()? else {
                    panic!("{name} got no reply");
                };
                assert_eq!(refusal.message, case["error"]["message"], "{name}");
                assert_eq!(refusal.reason, case["error"]["reason"], "{name}");
                assert_eq!(refusal.code, case["http"], "{name}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn applying_a_manifest_without_traffic_keeps_a_pin_and_replacing_is_refused() -> Result<()> {
    let testbed = Testbed::shared().await?;
    let namespace = testbed.namespace("ownership").await?;
    let manifest = |version| {
        json!({
            "apiVersion": SERVING,
            "kind": "Service",
            "metadata": {"name": "shop", "namespace": namespace},
            "spec": {"template": Behaviour::healthy().template("shop", version)},
        })
    };
    let apply = async |version| {
        let manifest = manifest(version).to_string();
        testbed
            .kubectl_with_stdin(&["apply", "-f", "-"], &manifest)
            .await?
            .ok()
    };
    let service = testbed.knative().service(&namespace, "shop")?;
    apply(1).await?;
    service.wait_until_routed().await?;
    let pin = json!([{"revisionName": "shop-00001", "latestRevision": false, "percent": 100}]);
    service.set_traffic(pin.clone()).await?;

    apply(2).await?;
    let second = |stored: &Value| stored["status"]["latestReadyRevisionName"] == "shop-00002";
    let stored = service.wait_for("a second revision", second).await?;
    assert_eq!(stored["spec"]["traffic"], pin);

    let mut replacement = manifest(3);
    replacement["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
    let replacement = serde_json::from_value(replacement)?;
    let api = testbed.api(SERVING, "Service", &namespace)?;
    let refusal = api
        .replace("shop", &PostParams::default(), &replacement)
        .await;
    assert!(format!("{refusal:?}").contains("immutable"), "{refusal:?}");
    Ok(())
}
