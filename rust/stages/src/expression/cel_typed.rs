//! Objects as CEL values. kwok gives CEL its pods and nodes as Go structs, in which times are
//! timestamps, quantities compare by value and an unset field is zero; this imitates them.

use std::collections::HashMap;
use std::sync::Arc;

use cel::common::ast::{CallExpr, Expr, ListExpr, LiteralValue, MapExpr, operators};
use cel::objects::Key;
use cel::{ExecutionError, IdedExpr, ResolveResult, Value};
use chrono::DateTime;
use serde_json::Value as Json;

use crate::units::parse_quantity;

const QUANTITY_MAPS: &str = "requests limits capacity allocatable overhead allocatedResources";
const MAPS: &str = "labels annotations nodeSelector spec status resources nodeInfo requests limits \
    capacity allocatable overhead allocatedResources";
const LISTS: &str = "finalizers ownerReferences conditions containerStatuses initContainerStatuses \
    ephemeralContainerStatuses initContainers ephemeralContainers volumes tolerations readinessGates \
    schedulingGates podIPs hostIPs addresses images taints podCIDRs volumesInUse volumesAttached \
    ports env envFrom volumeMounts command args imagePullSecrets resourceClaims";
const TEXTS: &str = "namespace generateName nodeName phase reason message podIP hostIP qosClass \
    nominatedNodeName restartPolicy schedulerName serviceAccountName priorityClassName hostname \
    subdomain podCIDR providerID containerID imagePullPolicy value effect";
const SWITCHES: &str = "hostNetwork hostPID hostIPC unschedulable ready started controller";
const NUMBERS: &str = "priority generation observedGeneration restartCount exitCode";

fn among(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|it| it == name)
}

pub(super) fn convert(value: &Json, field: &str, typed: bool) -> Value {
    match value {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Number(number) => number
            .as_i64()
            .map_or_else(|| Value::Float(number.as_f64().unwrap_or_default()), Value::Int),
        Json::String(text) => {
            let is_time =
                typed && ["Timestamp", "Time", "At"].iter().any(|end| field.ends_with(end));
            let time = is_time.then(|| DateTime::parse_from_rfc3339(text).ok()).flatten();
            time.map_or_else(|| Value::String(Arc::new(text.clone())), Value::Timestamp)
        }
        Json::Array(items) => {
            Value::List(Arc::new(items.iter().map(|it| convert(it, "", typed)).collect()))
        }
        Json::Object(fields) => {
            let quantities = typed && among(QUANTITY_MAPS, field);
            let typed = typed && field != "labels" && field != "annotations";
            let entries = fields.iter().map(|(key, item)| {
                let quantity = item.as_str().filter(|_| quantities).and_then(parse_quantity);
                (
                    Key::from(key.clone()),
                    quantity.map_or_else(|| convert(item, key, typed), Value::Float),
                )
            });
            entries.collect::<HashMap<_, _>>().into()
        }
    }
}

/// Turns `a.b` into `a.?b.orValue(zero)`, for fields that the server leaves out when unset.
pub(super) fn default_to_zero(node: &mut IdedExpr) {
    let Expr::Select(select) = &mut node.expr else { return };
    let zero = match select.field.as_str() {
        _ if select.test => return,
        field if among(MAPS, field) => Expr::Map(MapExpr::default()),
        field if among(LISTS, field) => Expr::List(ListExpr::new(Vec::new())),
        field if among(TEXTS, field) => Expr::Literal(LiteralValue::String(String::new().into())),
        field if among(SWITCHES, field) => Expr::Literal(LiteralValue::Boolean(false.into())),
        field if among(NUMBERS, field) => Expr::Literal(LiteralValue::Int(0.into())),
        _ => return,
    };
    let with_id = |expr| IdedExpr { id: 0, expr };
    let name = with_id(Expr::Literal(LiteralValue::String(select.field.clone().into())));
    let args = vec![std::mem::take(&mut *select.operand), name];
    let optional = with_id(Expr::Call(CallExpr {
        func_name: operators::OPT_SELECT.into(),
        target: None,
        args,
    }));
    let target = Some(Box::new(optional));
    node.expr =
        Expr::Call(CallExpr { func_name: "orValue".into(), target, args: vec![with_id(zero)] });
}

pub(super) fn creation_time(object: &Value) -> Value {
    let field = |value: Value, name: &str| match value {
        Value::Map(map) => map.get(&Key::from(name)).cloned().unwrap_or(Value::Null),
        _ => Value::Null,
    };
    ["metadata", "creationTimestamp"].into_iter().fold(object.clone(), field)
}

/// `*` and `/`. Quantities are doubles here, and in kwok a quantity may be scaled by an integer.
pub(super) fn scale(pair: &[Value], divide: bool) -> ResolveResult {
    let (left, right) = match pair {
        [left @ Value::Float(_), Value::Int(right)] => (left.clone(), Value::Float(*right as f64)),
        [left, right] => (left.clone(), right.clone()),
        _ => return Err(ExecutionError::invalid_argument_count(2, pair.len())),
    };
    if divide { left / right } else { left * right }
}
