# The controller, with no right but to hold its Lease and store its state. ../ and ../namespaced give it the rest.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - account.yaml
  - deployment.yaml
