# The roles for people. They are not in ../crds, where Helm would take them for CRDs and never upgrade them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - roles.yaml
