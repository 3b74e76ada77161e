apiVersion: v2
name: rollcall
description: Installs Kubernetes addons, and reports one Ready condition that never lies
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
