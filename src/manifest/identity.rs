//! What makes two objects the same object. The API version is no part of it.
//!
//! Each child has an id that is copied often and kept for good, so short names are held inline, with no allocation.

use std::fmt;

use compact_str::CompactString;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct GroupKind {
    /// Empty for the core group.
    pub group: CompactString,
    pub kind: CompactString,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.into(), kind: kind.into() }
    }

    pub fn of(api_version: &str, kind: &str) -> Self {
        Self::new(group_of(api_version), kind)
    }

    /// Reads `Kind.group`, as `Display` writes it.
    pub fn parse(text: &str) -> Self {
        let (kind, group) = text.split_once('.').unwrap_or((text, ""));
        Self::new(group, kind)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group == group
    }

    pub fn named(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId { kind: self.clone(), namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ObjectId {
    pub kind: GroupKind,
    /// Empty for a cluster-scoped object.
    pub namespace: CompactString,
    pub name: CompactString,
}

impl ObjectId {
    /// The form for annotations: `Kind.group/namespace/name`.
    pub fn encode(&self) -> String {
        format!("{}/{}/{}", self.kind, self.namespace, self.name)
    }

    /// Reads the form for people, as in `status.kept`. That has no group.
    pub fn from_display(text: &str) -> Option<Self> {
        let (kind, path) = text.split_once(' ')?;
        let (namespace, name) = path.split_once('/').unwrap_or(("", path));
        Some(GroupKind::new("", kind).named(namespace, name))
    }

    pub fn decode(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        Some(GroupKind::parse(kind).named(namespace, name))
    }
}

/// The form for people: `Deployment shop/web`.
impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.kind, self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_round_trip_through_their_annotation_form() {
        for (api_version, namespace, text) in
            [("v1", "shop", "K/shop/a.b"), ("rollcall.dev/v1alpha1", "", "K.rollcall.dev//a.b")]
        {
            let id = GroupKind::of(api_version, "K").named(namespace, "a.b");
            assert_eq!(id.encode(), text);
            assert_eq!(ObjectId::decode(text), Some(id));
        }
        assert_eq!(ObjectId::decode("nonsense"), None);
    }
}
