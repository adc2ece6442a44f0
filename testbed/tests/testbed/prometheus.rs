use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::Value;
use serin_testbed::{Exporter, Prometheus, PrometheusProxy, ProxyMode, Target, eventually};

#[tokio::test]
async fn targets_are_scraped_with_their_labels_until_they_fail_or_leave() -> Result<()> {
    let prometheus = Prometheus::start().await?;
    let (good, garbled) = (Exporter::start()?, Exporter::start()?);
    good.set("# TYPE hits counter\nhits{code=\"200\"} 7\nplain 2");
    garbled.set("<html>");
    let target = prometheus.add_target(Target::new(good.url()).label("pod", "a\"b"))?;
    let _garbled = prometheus.add_target(Target::new(garbled.url()).label("job", "garbled"))?;
    let unusual = Target::new(good.url()).interval(Duration::from_millis(700));
    let _unusual = prometheus.add_target(unusual.label("pod", "unusual"))?;

    let rows = prometheus.wait_for(r#"hits{pod='a"b'} == 7"#).await?;
    assert_eq!(rows[0].labels["job"], "testbed");
    assert_eq!(rows[0].labels["code"], "200");
    prometheus.wait_for("plain{pod='unusual'} == 2").await?;
    prometheus.wait_for("up{job='garbled'} == 0").await?;

    good.set_failing(true);
    let down = r#"up{pod='a"b'} == 0 unless on (pod) hits"#;
    prometheus.wait_for(down).await?;
    drop(target);
    prometheus.wait_for(r#"absent(up{pod='a"b'})"#).await?;
    Ok(())
}

#[tokio::test]
async fn backfilled_history_is_there_at_once_and_survives_a_restart() -> Result<()> {
    let prometheus = Prometheus::start().await?;
    let ago = |seconds| SystemTime::now() - Duration::from_secs(seconds);
    let history = [(ago(900), 1.0), (ago(600), 20.0), (ago(30), 300.5)];
    prometheus.backfill("old", &[("a", "b")], &history).await?;
    let total = "sum_over_time(old{a='b'}[1h])";
    assert_eq!(prometheus.query(total).await?[0].value, 321.5);

    prometheus.stop();
    assert!(prometheus.query(total).await.is_err());
    prometheus.restart().await?;
    assert_eq!(prometheus.query(total).await?[0].value, 321.5);

    let out_of_order = [(ago(700), 5.0)];
    let refused = prometheus.backfill("old", &[("a", "b")], &out_of_order);
    assert!(refused.await.is_err());
    Ok(())
}

#[tokio::test]
async fn the_proxy_forwards_refuses_warns_and_hangs() -> Result<()> {
    let prometheus = Prometheus::start().await?;
    let proxy = PrometheusProxy::start(prometheus.url())?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let url = proxy.url() + "/api/v1/query";
    let ask = || client.post(&url).form(&[("query", "1+1")]).send();

    let reply: Value = ask().await?.json().await?;
    assert_eq!(reply["data"]["result"][1], "2");
    assert!(reply["warnings"].is_null());

    proxy.set_mode(ProxyMode::Warn);
    let reply: Value = ask().await?.json().await?;
    assert_eq!(reply["data"]["result"][1], "2");
    assert!(reply["warnings"][0].is_string());

    proxy.set_mode(ProxyMode::Hang);
    let held = tokio::spawn(ask());
    eventually("the query", || async { Ok(proxy.queries()) }, |n| *n == 3).await?;
    proxy.set_mode(ProxyMode::Unavailable);
    assert_eq!(held.await??.status(), 503);
    Ok(())
}
