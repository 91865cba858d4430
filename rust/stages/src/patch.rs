//! Whether a patch would change an object. In doubt it would: the server ignores a needless one.

use serde_json::{Map, Value};

/// How a patch is applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PatchType {
    /// RFC 6902.
    Json,
    /// RFC 7386.
    Merge,
    /// Kubernetes' strategic merge.
    Strategic,
}

/// Lists whose items a strategic patch merges, and the field that identifies an item.
const MERGE_KEYS: [(&str, &str); 9] = [
    ("conditions", "type"),
    ("addresses", "type"),
    ("podIPs", "ip"),
    ("hostIPs", "ip"),
    ("containers", "name"),
    ("initContainers", "name"),
    ("volumes", "name"),
    ("env", "name"),
    ("ownerReferences", "uid"),
];

/// Whether applying `patch` to `object` could change it.
pub fn changes(object: &Value, patch: &Value, kind: PatchType) -> bool {
    if kind != PatchType::Json {
        return merge_changes(object, patch, "", kind == PatchType::Strategic);
    }
    let Ok(operations) = serde_json::from_value::<json_patch::Patch>(patch.clone()) else {
        return true;
    };
    // Repeated copies double the object each time.
    if operations.iter().any(|it| matches!(it, json_patch::PatchOperation::Copy(_))) {
        return true;
    }
    let mut patched = object.clone();
    json_patch::patch(&mut patched, &operations).is_err() || patched != *object
}

fn merge_changes(old: &Value, patch: &Value, field: &str, strategic: bool) -> bool {
    match (old, patch) {
        (Value::Object(old), Value::Object(patch)) => patch.iter().any(|(key, value)| {
            merge_changes(old.get(key).unwrap_or(&Value::Null), value, key, strategic)
        }),
        (Value::Array(old), Value::Array(patch)) if strategic => {
            let Some((_, key)) = MERGE_KEYS.iter().find(|(name, _)| *name == field) else {
                return !same_items(old, patch);
            };
            // The items must come in the order they have, as the patch's order prevails.
            let mut rest = old.iter();
            patch.iter().any(|item| {
                let found = rest.find(|candidate| candidate.get(key) == item.get(key));
                found.is_none_or(|found| merge_changes(found, item, "", true))
            })
        }
        _ => old != patch,
    }
}

/// Compares a replaced list, overlooking the empty fields that the server adds to its items.
fn same_items(old: &[Value], new: &[Value]) -> bool {
    let covers = |old: &Map<String, Value>, new: &Map<String, Value>| {
        new.iter().all(|(key, value)| old.get(key).unwrap_or(&Value::Null) == value)
            && old.iter().all(|(key, value)| {
                new.contains_key(key) || value == "" || value.as_object().is_some_and(Map::is_empty)
            })
    };
    old.len() == new.len()
        && old.iter().zip(new).all(|pair| match pair {
            (Value::Object(old), Value::Object(new)) => covers(old, new),
            (old, new) => old == new,
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::PatchType::{Json, Merge, Strategic};
    use super::*;

    #[test]
    fn only_patches_that_change_nothing_are_skipped() {
        let object = json!({
            "labels": {"a": "1"},
            "conditions": [{"type": "A", "status": "True"}, {"type": "B", "status": "True"}],
            "statuses": [{"name": "c", "imageID": "", "lastState": {}}],
        });
        for (patch, kind, changed) in [
            (json!({"labels": {"a": "1", "gone": null}}), Merge, false),
            (json!({"labels": {"b": ""}}), Merge, true),
            (json!({"labels": null}), Strategic, true),
            (json!({"conditions": [{"type": "B"}]}), Strategic, false),
            (json!({"conditions": [{"type": "B"}]}), Merge, true),
            (json!({"conditions": [{"type": "B", "status": "False"}]}), Strategic, true),
            (json!({"conditions": [{"type": "B", "$patch": "delete"}]}), Strategic, true),
            (json!({"statuses": [{"name": "c"}]}), Strategic, false),
            (json!({"statuses": []}), Strategic, true),
            (json!([{"op": "replace", "path": "/labels/a", "value": "1"}]), Json, false),
            (json!([{"op": "remove", "path": "/labels/a"}]), Json, true),
        ] {
            assert_eq!(changes(&object, &patch, kind), changed, "{patch}");
        }
    }
}
