//! What must hold of every status, and of every step from one to the next. See docs/status.md.
//!
//! That Ready agrees with the live children takes their history too, which the fault test records.

use serde_json::Value;

use super::parent::condition;

#[track_caller]
pub fn check(history: &[Value], secrets: &[String]) {
    for (index, parent) in history.iter().enumerate() {
        let before = history[..index].last().filter(|before| before["metadata"]["uid"] == parent["metadata"]["uid"]);
        let broken =
            check_one(parent, secrets).and_then(|()| before.map_or(Ok(()), |before| check_step(before, parent)));
        if let Err(broken) = broken {
            panic!(
                "{}/{} broke an invariant: {broken}\nbefore: {:#}\nafter: {:#}",
                text(&parent["metadata"]["namespace"]),
                text(&parent["metadata"]["name"]),
                before.unwrap_or(&Value::Null)["status"],
                parent["status"]
            );
        }
    }
}

fn require(holds: bool, invariant: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(invariant) }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn check_one(parent: &Value, secrets: &[String]) -> Result<(), &'static str> {
    let status = &parent["status"];
    let (ready, stalled) = (condition(parent, "Ready"), condition(parent, "Stalled"));
    if status["observedGeneration"].as_i64().is_none_or(|generation| generation < 0) {
        return require(ready.is_null(), "a parent that was never observed has no Ready");
    }
    let (is_ready, children) = (ready["status"] == "True", list(&status["children"]));
    let abnormal: Vec<&Value> = children.iter().filter(|child| child["health"] != "Current").collect();

    require(!ready.is_null() && ready["lastTransitionTime"].is_string(), "Ready is always there")?;
    require(stalled.is_null() || (stalled["status"] == "True" && !is_ready), "Stalled is there only while True")?;
    require(
        status["healthy"] == is_ready && (status["phase"] == "Current") == is_ready,
        "healthy and phase follow Ready",
    )?;
    if is_ready {
        require(
            abnormal.is_empty() && children.iter().all(|child| child["specUpToDate"] == true),
            "Ready needs every child",
        )?;
        require(
            text(&status["summary"]).split_once('/').is_some_and(|(current, all)| current == all),
            "Ready needs n/n",
        )?;
        require(
            ready["message"] == "all manifests are reconciled." && status["errors"].is_null(),
            "Ready has nothing to say",
        )?;
    }

    require(
        status["observedGeneration"].as_i64() <= parent["metadata"]["generation"].as_i64(),
        "no future generation",
    )?;
    let repeated = list(&status["repeatedConditions"]).iter().map(|type_| condition(parent, text(type_)));
    let mut ours = [ready, stalled].into_iter().filter(|condition| !condition.is_null()).chain(repeated);
    require(
        ours.all(|condition| condition["observedGeneration"] == status["observedGeneration"]),
        "one generation throughout",
    )?;

    require(children.len() <= 1000, "at most 1,000 children")?;
    require(
        children[..abnormal.len()].iter().all(|child| child["health"] != "Current"),
        "abnormal children come first",
    )?;
    let lines: Vec<&str> = text(&ready["message"]).lines().collect();
    let has_line = |child: &&Value| {
        let [api_version, kind, namespace, name] =
            ["apiVersion", "kind", "namespace", "name"].map(|field| text(&child[field]));
        let start = format!(
            "{}{api_version}, Kind={kind}/{namespace}/{name}:",
            if api_version.contains('/') { "" } else { "/" }
        );
        lines.iter().filter(|line| line.strip_prefix(&start).is_some_and(|why| !why.is_empty())).count() == 1
    };
    require(abnormal.iter().take(20).all(has_line), "one line for each abnormal child")?;
    require(
        abnormal.len() <= 20 || lines.last().is_some_and(|line| line.ends_with(" more")),
        "the message says how many more",
    )?;

    require(status.get("observedState").is_none_or(has_no_empty_map), "observedState has no empty map")?;
    let shown = status.to_string();
    require(secrets.iter().all(|secret| !shown.contains(secret)), "no secret is shown")
}

fn has_no_empty_map(value: &Value) -> bool {
    value.as_object().is_none_or(|map| !map.is_empty() && map.values().all(has_no_empty_map))
}

fn check_step(before: &Value, after: &Value) -> Result<(), &'static str> {
    let generation = |parent: &Value| parent["status"]["observedGeneration"].as_i64();
    require(generation(before) <= generation(after), "observedGeneration never goes back")?;
    for new in list(&after["status"]["conditions"]) {
        let old = condition(before, text(&new["type"]));
        require(
            old["status"] != new["status"] || old["lastTransitionTime"] == new["lastTransitionTime"],
            "a condition's time stands",
        )?;
    }
    let id = |child: &'_ Value| {
        let group = text(&child["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
        format!("{group}/{}/{}/{}", child["kind"], child["namespace"], child["name"])
    };
    let earlier: std::collections::HashMap<_, _> =
        list(&before["status"]["children"]).iter().map(|old| (id(old), old)).collect();
    for new in list(&after["status"]["children"]) {
        let same_health = earlier.get(&id(new)).filter(|old| old["health"] == new["health"]);
        require(
            same_health.is_none_or(|old| old["lastTransitionTime"] == new["lastTransitionTime"]),
            "a child's time stands",
        )?;
    }
    Ok(())
}
