//! What is known of Kubernetes' own kinds without asking a cluster.

use super::GroupKind;

/// Rollcall's own API group, and the conditions by which its kinds are judged.
pub(crate) const GROUP: &str = "rollcall.dev";
pub(crate) const READY: &str = "Ready";
pub(crate) const STALLED: &str = "Stalled";

pub(crate) const CRD_GROUP: &str = "apiextensions.k8s.io";
pub(crate) const CRD_KIND: &str = "CustomResourceDefinition";

/// When a kind is applied within its wave. Deletion goes the other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// What other objects cannot be created without.
    Foundations,
    /// What pods read, mount or run as.
    Configuration,
    Workloads,
    CustomResources,
    /// What makes the API server call a workload, so that requests fail until that workload runs.
    Webhooks,
}

impl GroupKind {
    pub fn is_crd(&self) -> bool {
        self.is(CRD_GROUP, CRD_KIND)
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    /// Whether the API server itself serves this kind's group.
    pub fn is_built_in(&self) -> bool {
        const GROUPS: &[&str] = &[
            "admissionregistration",
            "apiextensions",
            "apiregistration",
            "certificates",
            "coordination",
            "discovery",
            "events",
            "flowcontrol.apiserver",
            "networking",
            "node",
            "rbac.authorization",
            "resource",
            "scheduling",
            "storage",
        ];
        !self.group.contains('.') || self.group.strip_suffix(".k8s.io").is_some_and(|group| GROUPS.contains(&group))
    }

    /// Whether this is one of Kubernetes' or Rollcall's cluster-scoped kinds.
    pub fn is_known_cluster_scoped(&self) -> bool {
        const KINDS: &[&str] = &[
            "APIService",
            "CSIDriver",
            "CSINode",
            "CertificateSigningRequest",
            "ClusterRole",
            "ClusterRoleBinding",
            "ClusterTrustBundle",
            CRD_KIND,
            "DeviceClass",
            "FlowSchema",
            "IPAddress",
            "IngressClass",
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "MutatingWebhookConfiguration",
            "Namespace",
            "Node",
            "PersistentVolume",
            "PriorityClass",
            "PriorityLevelConfiguration",
            "ResourceSlice",
            "RuntimeClass",
            "ServiceCIDR",
            "StorageClass",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
            "VolumeAttachment",
            "VolumeAttributesClass",
        ];
        match self.group.as_str() {
            GROUP => matches!(self.kind.as_str(), "AddonBundle" | "ClusterAddonRelease"),
            _ => self.is_built_in() && KINDS.contains(&self.kind.as_str()),
        }
    }

    /// Whether deleting an object of this kind can destroy data, or objects that are not ours.
    pub fn holds_data(&self) -> bool {
        self.is_crd() || self.is_namespace() || self.is("", "PersistentVolumeClaim") || self.is("", "PersistentVolume")
    }

    pub fn stage(&self) -> Stage {
        match (self.group.as_str(), self.kind.as_str()) {
            _ if self.is_crd() || self.is_namespace() => Stage::Foundations,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Stage::Webhooks,
            ("apps" | "batch" | "autoscaling", _) | ("", "Pod" | "ReplicationController") => Stage::Workloads,
            _ if self.is_built_in() => Stage::Configuration,
            _ => Stage::CustomResources,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_told_apart_by_group_as_well_as_name() {
        for (kind, stage, cluster_scoped) in [
            ("Namespace", Stage::Foundations, true),
            ("Namespace.servicebus.azure.com", Stage::CustomResources, false),
            ("ClusterRole.rbac.authorization.k8s.io", Stage::Configuration, true),
            ("Job.batch", Stage::Workloads, false),
            ("Gateway.gateway.networking.k8s.io", Stage::CustomResources, false),
            ("APIService.apiregistration.k8s.io", Stage::Webhooks, true),
        ] {
            let kind = GroupKind::parse(kind);
            assert_eq!((kind.stage(), kind.is_known_cluster_scoped()), (stage, cluster_scoped), "{kind}");
        }
    }
}
