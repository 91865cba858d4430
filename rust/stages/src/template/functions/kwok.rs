//! kwok's functions, and `NodeImages`.

use serde_json::Value as Json;

use super::Arity::{AtLeast, Exactly};
use super::{Args, Function, Host, Value, ok};
use crate::budget::Outcome;
use crate::template::yaml;
use crate::units::{format_time, time_at};

const CONDITIONS: [[&str; 4]; 5] = [
    ["Ready", "True", "KubeletReady", "kubelet is posting ready status"],
    [
        "MemoryPressure",
        "False",
        "KubeletHasSufficientMemory",
        "kubelet has sufficient memory available",
    ],
    ["DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"],
    ["PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"],
    ["NetworkUnavailable", "False", "RouteCreated", "RouteController created a route"],
];

pub(super) const ALL: &[Function] = &[
    ("Quote", Exactly(1), |_, a| ok(quoted(a.at(0)))),
    ("YAML", AtLeast(1), indented_yaml),
    ("Now", Exactly(0), |h, _| ok(format_time(time_at(h.facts.now)))),
    ("StartTime", Exactly(0), |h, _| ok(format_time(time_at(h.facts.start_time)))),
    ("Version", Exactly(0), |h, _| ok(&*h.facts.version)),
    ("NodeConditions", Exactly(0), |_, _| Ok(CONDITIONS.iter().map(condition).collect())),
    ("NodeName", Exactly(0), |h, _| ok(&*h.facts.node_name)),
    ("NodePort", Exactly(0), |h, _| ok(h.facts.node_port)),
    ("NodeIP", Exactly(0), |h, _| ok(&*h.facts.node_ip)),
    ("NodeIPWith", Exactly(1), |h, a| first(node_ips(h, a)?)),
    ("NodeIPsWith", Exactly(1), |h, a| Ok(node_ips(h, a)?.iter().cloned().collect())),
    ("PodIP", Exactly(0), |h, _| first(&h.facts.pod_ips)),
    ("PodIPWith", Exactly(5), |h, a| first(pod_ips(h, a)?)),
    ("PodIPsWith", Exactly(5), |h, a| Ok(pod_ips(h, a)?.iter().cloned().collect())),
    ("NodeImages", AtLeast(0), node_images),
];

fn quoted(value: &Value) -> String {
    if let Value::Text(text) = value {
        return yaml::quote(text);
    }
    match value.to_json() {
        Json::String(text) => yaml::quote(&text),
        other => yaml::quote(&other.to_string()),
    }
}

fn condition(values: &[&str; 4]) -> Value {
    let texts = ["type", "status", "reason", "message"].into_iter().zip(values.map(Value::from));
    let times = ["lastHeartbeatTime", "lastTransitionTime"].map(|name| (name, Value::Nil));
    Value::map(texts.chain(times).map(|(name, value)| (name.into(), value)))
}

fn indented_yaml(host: &mut Host<'_>, arguments: Args<'_>) -> Outcome<Value> {
    let text = yaml::write(&arguments.at(0).to_json());
    let levels =
        if arguments.0.len() == 2 { usize::try_from(arguments.int(1)?).unwrap_or(0) } else { 0 };
    if levels == 0 {
        return ok(text);
    }
    host.budget.spend(levels.saturating_mul(2 * (text.lines().count() + 1)))?;
    let new_line = format!("\n{}", "  ".repeat(levels));
    ok(format!("{new_line}{}", text.replace('\n', &new_line)))
}

fn first(addresses: &[String]) -> Outcome<Value> {
    ok(addresses.first().map_or("", String::as_str))
}

fn node_ips<'a>(host: &mut Host<'a>, arguments: Args<'_>) -> Outcome<&'a [String]> {
    let name = arguments.text(0)?;
    host.facts.node_ips.get(name).map(Vec::as_slice).ok_or_else(|| {
        host.needed_node = Some(name.to_owned());
        String::new()
    })
}

fn pod_ips<'a>(host: &mut Host<'a>, arguments: Args<'_>) -> Outcome<&'a [String]> {
    if arguments.at(1).is_true() { node_ips(host, arguments) } else { Ok(&host.facts.pod_ips) }
}

fn node_images(host: &mut Host<'_>, arguments: Args<'_>) -> Outcome<Value> {
    let mut given = Vec::new();
    for position in (0..arguments.0.len()).filter(|position| *arguments.at(*position) != Value::Nil)
    {
        for entry in arguments.list(position)? {
            let fields = Args(std::slice::from_ref(entry)).map(0)?;
            let field = |name: &str| fields.borrow().get(name).cloned().unwrap_or_default();
            let names = match field("names") {
                Value::List(names) => names.iter().map(Value::to_string).collect(),
                Value::Nil => Vec::new(),
                other => return other.mismatch("a list of names"),
            };
            given.push((names, field("sizeBytes").to_int()));
        }
    }
    let list = (host.node_images)(&given)?;
    serde_json::from_str(&list)
        .map(|json| Value::from_object(&json))
        .map_err(|error| error.to_string())
}
