//! Which parts of an object an expression can read. In doubt, it can read them all.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

const MANAGED_FIELDS: [&str; 2] = ["metadata", "managedFields"];

/// Plain keys, then any other steps of a path, and then the end or a pipe.
static JQ_PATH: LazyLock<Regex> = LazyLock::new(|| {
    let other_step = r#"\.?\[([0-9]*|"[ !#-\[\]-~]*")\]|\.[A-Za-z_][A-Za-z0-9_]*|\?"#;
    let pattern = format!(r"\A *((?:\.[A-Za-z_][A-Za-z0-9_]*)+)({other_step})* *(\z|\|[^=])");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// The parts of a value that a template can read.
#[derive(Debug)]
pub(crate) enum Reach {
    All,
    Fields(BTreeMap<String, Reach>),
}

impl Reach {
    /// All that lies at the ends of these paths of keys.
    pub fn along(paths: Vec<Vec<&str>>) -> Self {
        let mut root = Self::Fields(BTreeMap::new());
        for path in paths {
            // The tree is dropped by recursion, so it must stay shallow.
            *path.into_iter().take(8).fold(&mut root, |reach, key| match reach {
                Self::All => reach,
                Self::Fields(fields) => {
                    fields.entry(key.into()).or_insert(Self::Fields(BTreeMap::new()))
                }
            }) = Self::All;
        }
        root
    }

    pub fn has_managed_fields(&self) -> bool {
        let inner = |reach, key| match reach {
            &Self::All => Some(reach),
            Self::Fields(fields) => fields.get(key),
        };
        MANAGED_FIELDS.into_iter().try_fold(self, inner).is_some()
    }
}

/// The keys that lead to all that a jq query can read. With none, that is the whole object.
pub(crate) fn jq_keys(source: &str) -> Vec<String> {
    let keys = JQ_PATH.captures(source).and_then(|found| found.get(1));
    keys.map_or("", |it| it.as_str()).split('.').skip(1).map(str::to_owned).collect()
}

/// Whether what lies under these keys can include the object's managed fields.
pub(crate) fn has_managed_fields<S: AsRef<str>>(keys: &[S]) -> bool {
    keys.iter().zip(MANAGED_FIELDS).all(|(key, theirs)| key.as_ref() == theirs)
}

/// The same for everything that a CEL expression reads of `self`.
pub(crate) fn cel_reads_managed_fields(source: &str) -> bool {
    source.split("self").skip(1).any(|after| {
        let end = after.find(|it: char| !it.is_ascii_alphanumeric() && it != '.' && it != '_');
        let (path, rest) = after.split_at(end.unwrap_or(after.len()));
        let mut keys: Vec<_> = path.split('.').skip(1).take_while(|key| !key.is_empty()).collect();
        if rest.trim_start().starts_with(['(', '/']) {
            // The last name may be a function's.
            keys.pop();
        }
        has_managed_fields(&keys)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Template;

    #[test]
    fn only_a_leading_path_narrows_a_query() {
        for (query, keys) in [
            (r#".status.conditions.[] | select(.type == "Ready")"#, "status.conditions"),
            (r#".metadata.annotations["a.b/c"]"#, "metadata.annotations"),
            (".spec.containers[0].name", "spec.containers"),
            (".status.phase // .spec", ""),
            (".status as $s | .spec", ""),
            (".status |= 1", ""),
            (".status[.kind]", ""),
            (r#".status["\(.kind)"]"#, ""),
            (". | .status", ""),
        ] {
            assert_eq!(jq_keys(query).join("."), keys, "{query}");
        }
    }

    #[test]
    fn whatever_can_show_managed_fields_is_known_to() {
        for (source, reads) in [
            ("self.metadata.name == 'a' && self.status.conditions.exists(c, true)", false),
            ("self.metadata.exists(k, true)", true),
            ("self.metadata.size ()", true),
            ("self.metadata.?managedFields", true),
            ("self['metadata']", true),
        ] {
            assert_eq!(cel_reads_managed_fields(source), reads, "{source}");
        }
        for (source, reads) in [
            ("{{ range .spec.containers }}{{ YAML . }}{{ $.metadata.name }}{{ end }}", false),
            ("{{ $root := . }}{{ $root.status }}", false),
            ("{{ $root := . }}{{ $root.metadata }}", true),
            ("{{ YAML . }}", true),
            ("{{ with .metadata }}{{ .name }}{{ end }}", true),
            ("{{ range .spec.containers }}{{ YAML $ }}{{ end }}", true),
            ("{{ range .spec.containers }}{{ else }}{{ YAML . }}{{ end }}", true),
            ("{{ if true }}{{ .metadata.managedFields }}{{ end }}", true),
        ] {
            let template = Template::compile(source, "Pod").unwrap();
            assert_eq!(template.reads_managed_fields, reads, "{source}");
        }
    }
}
