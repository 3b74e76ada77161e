//! With whose rights a parent acts, and what a tenant may not do with borrowed ones.

use serde_json::Value;

use crate::api::bundle::{TenantSetting, Tenants};
use crate::api::parent::ParentSpec;
use crate::manifest::ObjectId;
use crate::package::Package;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rights {
    Controller,
    /// Impersonates this user, and RBAC decides.
    Account(String),
    /// The controller's rights, within this namespace.
    Confined(String),
}

const WAY_OUT: &str = "or set serviceAccountName to an account that has the rights";

impl Rights {
    pub fn of(parent: &ObjectId, spec: &ParentSpec) -> Self {
        match (parent.namespace.as_str(), &spec.settings.service_account_name) {
            ("", _) => Self::Controller,
            (namespace, Some(account)) => Self::Account(format!("system:serviceaccount:{namespace}:{account}")),
            (namespace, None) => Self::Confined(namespace.to_owned()),
        }
    }

    /// Everything in the spec that these rights do not allow.
    pub fn refusals(&self, parent: &ObjectId, spec: &ParentSpec, tenants: &Tenants, own_kind: bool) -> Vec<String> {
        let settings = &spec.settings;
        let mut refusals = Vec::new();
        if *self == Self::Controller {
            if settings.service_account_name.is_some() {
                refusals.push(
                    "a cluster-scoped parent acts with the controller's rights; remove serviceAccountName".to_owned(),
                );
            }
            return refusals;
        }
        let elsewhere = |namespace: &Option<String>| namespace.as_ref().is_some_and(|given| *given != parent.namespace);
        if settings.values_from.iter().any(|source| elsewhere(&source.namespace)) {
            refusals
                .push("valuesFrom of a namespaced parent reads only its own namespace; remove `namespace`".to_owned());
        }
        let Self::Confined(namespace) = self else { return refusals };
        let bundle = &spec.bundle;
        let admitted = |patterns: &Vec<String>| patterns.iter().any(|pattern| matches(pattern, namespace));
        if !tenants.namespaces.as_ref().map_or(own_kind, admitted) {
            refusals.push(format!(
                "bundle {bundle} is not offered to namespace {namespace}; add it to the bundle's tenants.namespaces, {WAY_OUT}"
            ));
        }
        for (setting, name, used) in [
            (TenantSetting::Patches, "patches", !spec.choice.patches.is_empty()),
            (TenantSetting::ImageRegistry, "imageRegistry", settings.image_registry.is_some()),
            (TenantSetting::ValuesFrom, "valuesFrom", !settings.values_from.is_empty()),
            (TenantSetting::Adopt, "adopt", settings.adopt),
        ] {
            if used && !tenants.allow.contains(&setting) {
                refusals.push(format!(
                    "bundle {bundle} does not allow {name}; add it to the bundle's tenants.allow, {WAY_OUT}"
                ));
            }
        }
        if elsewhere(&settings.target_namespace) {
            refusals.push(format!("targetNamespace leaves namespace {namespace}; remove it, {WAY_OUT}"));
        }
        if settings.depends_on.iter().any(|dependency| elsewhere(&dependency.namespace)) {
            refusals.push(format!("dependsOn looks outside namespace {namespace}; remove `namespace`, {WAY_OUT}"));
        }
        refusals
    }

    /// Why a parent may not give its values to the package's charts, if its bundle does not allow `chartValues`.
    ///
    /// A chart may run a value as a template, or paste it into YAML unquoted. Either lets a tenant make any object, and
    /// read any Secret, in its namespace with the controller's rights. `is_typed` says that someone else has chosen
    /// which values there are, as for a wrapped chart. Then text that can be neither is safe.
    pub fn chart_values_refusal(
        &self,
        parent: &Value,
        spec: &ParentSpec,
        package: &Package,
        is_typed: bool,
    ) -> Option<String> {
        if !matches!(self, Self::Confined(_)) || package.charts.is_empty() {
            return None;
        }
        let refusal = |what: &str| {
            let bundle = &spec.bundle;
            Some(format!(
                "{what}, and a chart's values can be code; add chartValues to the tenants.allow of bundle {bundle}, {WAY_OUT}"
            ))
        };
        if !spec.settings.values_from.is_empty() {
            return refusal("valuesFrom is set");
        }
        if !is_typed {
            return if spec.values.is_empty() { None } else { refusal("values are set") };
        }
        if !spec.values.iter().all(|(key, value)| is_plain_text(key) && is_plain(value)) {
            return refusal("a value holds a brace or a line break");
        }
        let annotations = crate::render::Input::new(parent, spec, Vec::new(), None).parent.annotations;
        if package.reads_parent_metadata && !annotations.values().all(|text| is_plain_text(text)) {
            return refusal("an annotation holds a brace or a line break");
        }
        None
    }

    pub fn check_child(&self, child: &ObjectId) -> Result<(), String> {
        match self {
            Self::Confined(namespace) if child.namespace != *namespace => {
                Err(format!("{child} is outside namespace {namespace}; use a cluster-scoped parent, {WAY_OUT}"))
            }
            _ => Ok(()),
        }
    }
}

fn is_plain(value: &Value) -> bool {
    match value {
        Value::String(text) => is_plain_text(text),
        Value::Array(items) => items.iter().all(is_plain),
        Value::Object(map) => map.iter().all(|(key, item)| is_plain_text(key) && is_plain(item)),
        _ => true,
    }
}

/// One brace counts, since a template may join two values.
fn is_plain_text(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || matches!(c, '{' | '}' | '\u{2028}' | '\u{2029}'))
}

/// `*` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(head).and_then(|name| name.strip_suffix(tail));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::{GroupKind, decode};
    use crate::testing::yaml;

    #[test]
    fn patterns_match_whole_names() {
        for (pattern, name, expected) in [
            ("shop", "shop", true),
            ("shop", "shop2", false),
            ("*", "a", true),
            ("team-*", "team-a", true),
            ("team-*", "my-team-a", false),
            ("a*a", "a", false),
            ("a*b*c", "a-b-c", true),
            ("a*b*c", "a-c", false),
        ] {
            assert_eq!(matches(pattern, name), expected, "{pattern} {name}");
        }
    }

    #[test]
    fn a_tenant_s_values_reach_a_chart_only_as_plain_text_through_a_wrapper() {
        use crate::package::tests::{CONFIG_MAP, load};
        let chart = load(&[("Chart.yaml", "name: c")]).unwrap();
        let wrapper = [("rollcall.yaml", "charts: [{path: c, values: _v.tera}]"), ("c/Chart.yaml", "name: c")];
        let wrapper = load(&[wrapper[0], wrapper[1], ("_v.tera", "a: {{ parent.annotations }}")]).unwrap();
        let plain = load(&[("a.yaml", CONFIG_MAP)]).unwrap();
        for (package, spec, annotation, expected) in [
            (&chart, "", "{{", None),
            (&chart, "values: {a: 1}", "", Some("values are set")),
            (&chart, "valuesFrom: [{kind: Secret, name: s}]", "", Some("valuesFrom")),
            (&chart, "values: {a: '{{ 1 }}'}, serviceAccountName: x", "", None),
            (&wrapper, "values: {a: [1, {b: 'some: text'}]}", "text", None),
            (&wrapper, "values: {a: [{b: 'x{'}]}", "", Some("a value holds")),
            (&wrapper, r#"values: {a: {"k\n---": 1}}"#, "", Some("a value holds")),
            (&wrapper, "", "{{", Some("an annotation holds")),
            (&wrapper, "valuesFrom: [{kind: Secret, name: s}]", "", Some("valuesFrom")),
            (&plain, "values: {a: '{{ 1 }}'}", "", None),
        ] {
            let parent = serde_json::json!({"metadata": {"annotations": {"a": annotation}}});
            let parsed = decode(&yaml(&format!("{{bundle: b, {spec}}}"))).unwrap();
            let rights = Rights::of(&GroupKind::default().named("a", "p"), &parsed);
            let refusal = rights.chart_values_refusal(&parent, &parsed, package, !package.is_chart());
            assert_eq!(refusal.is_some(), expected.is_some(), "{spec}: {refusal:?}");
            assert!(refusal.zip(expected).is_none_or(|(refusal, start)| refusal.starts_with(start)), "{spec}");
        }
    }

    #[test]
    fn a_tenant_gets_only_what_the_bundle_lends() {
        for (namespace, spec, tenants, own_kind, expected) in [
            ("", "adopt: true", "{}", false, None),
            ("", "serviceAccountName: x", "{}", false, Some("remove serviceAccountName")),
            ("a", "", "{}", false, Some("tenants.namespaces")),
            ("a", "", "{}", true, None),
            ("a", "", "{namespaces: []}", true, Some("tenants.namespaces")),
            ("a", "adopt: true", "{namespaces: [a], allow: [patches]}", false, Some("does not allow adopt")),
            ("a", "patches: [{}]", "{namespaces: [a], allow: [patches]}", false, None),
            ("a", "targetNamespace: b", "{}", true, Some("targetNamespace")),
            ("a", "dependsOn: [{kind: K, name: x, namespace: b}]", "{}", true, Some("dependsOn")),
            ("a", "serviceAccountName: x, adopt: true, targetNamespace: b", "{}", false, None),
            (
                "a",
                "serviceAccountName: x, valuesFrom: [{kind: Secret, name: s, namespace: b}]",
                "{}",
                false,
                Some("valuesFrom"),
            ),
        ] {
            let parent = GroupKind::default().named(namespace, "p");
            let parsed = decode(&yaml(&format!("{{bundle: b, {spec}}}"))).unwrap();
            let refusals =
                Rights::of(&parent, &parsed).refusals(&parent, &parsed, &decode(&yaml(tenants)).unwrap(), own_kind);
            assert_eq!(refusals.len(), usize::from(expected.is_some()), "{spec}: {refusals:?}");
            assert!(expected.is_none_or(|part| refusals[0].contains(part)), "{spec}: {refusals:?}");
        }
    }
}
