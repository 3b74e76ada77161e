# The rules that come with Rollcall, in the form of rollcall.yaml. The first that covers a kind counts.
# A kind is here only where the general judge is not enough. `failed` takes effect at once, so it names only
# what the operator will not fix by itself.
health:
  # cert-manager. Ready stays False both while a certificate is issued and after that failed.
  - apiVersion: cert-manager.io/v1
    kind: Certificate
    inProgress: status.conditions.exists(c, c.type == 'Issuing' && c.status == 'True')
    failed: >-
      status.conditions.exists(c, c.type == 'Ready' && c.status == 'False')
      && status.conditions.exists(c, c.status == 'False' && c.reason in ['Failed', 'ConfigError', 'Denied'])
    current: status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')

  # Prometheus Operator. Only its workloads report.
  - {apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, current: "true"}
  - {apiVersion: monitoring.coreos.com/v1, kind: PodMonitor, current: "true"}
  - {apiVersion: monitoring.coreos.com/v1, kind: Probe, current: "true"}
  - {apiVersion: monitoring.coreos.com/v1, kind: PrometheusRule, current: "true"}
  - {apiVersion: monitoring.coreos.com/v1alpha1, kind: ScrapeConfig, current: "true"}
  - {apiVersion: monitoring.coreos.com/v1alpha1, kind: AlertmanagerConfig, current: "true"}

  # Flux. An OCI repository, an Alert and a Provider are only settings.
  - apiVersion: source.toolkit.fluxcd.io/v1
    kind: HelmRepository
    failed: status.conditions.exists(c, c.type in ['Stalled', 'FetchFailed'] && c.status == 'True')
    current: >-
      spec.type == 'oci' || (status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
        && !status.conditions.exists(c, c.type == 'Reconciling' && c.status == 'True'))
  - {apiVersion: notification.toolkit.fluxcd.io/v1beta3, kind: Alert, current: "true"}
  - {apiVersion: notification.toolkit.fluxcd.io/v1beta3, kind: Provider, current: "true"}

  # Argo CD and Argo Rollouts.
  - apiVersion: argoproj.io/v1alpha1
    kind: Application
    inProgress: status.operationState.phase == 'Running'
    failed: status.health.status == 'Degraded' || status.conditions.exists(c, c.type == 'InvalidSpecError')
    current: status.health.status == 'Healthy' && status.sync.status == 'Synced'
    message: status.sync.status + ', ' + status.health.status
  - {apiVersion: argoproj.io/v1alpha1, kind: AppProject, current: "true"}
  - apiVersion: argoproj.io/v1alpha1
    kind: Rollout
    inProgress: >-
      metadata.annotations['rollout.argoproj.io/workload-generation'] != status.workloadObservedGeneration
    failed: >-
      status.phase == 'Degraded'
      || status.conditions.exists(c, c.type == 'InvalidSpec' || c.reason in ['ProgressDeadlineExceeded', 'RolloutAborted'])
    current: >-
      has(status.phase) ? status.phase == 'Healthy'
        : [status.replicas, status.updatedReplicas, status.availableReplicas].all(n, n == spec.replicas)
          && !has(status.pauseConditions)
    message: status.message

  # Argo Workflows. A CronWorkflow has no status before its first run.
  - apiVersion: argoproj.io/v1alpha1
    kind: CronWorkflow
    failed: status.conditions.exists(c, c.type in ['SpecError', 'SubmissionError'] && c.status == 'True')
    current: "true"

  # Gatekeeper. Each of its pods compiles a template, and reports for itself.
  - apiVersion: templates.gatekeeper.sh/v1
    kind: ConstraintTemplate
    failed: status.byPod.exists(p, p.observedGeneration == metadata.generation && size(p.errors) > 0)
    current: status.created && status.byPod.all(p, p.observedGeneration == metadata.generation)

  # GitOps Promoter. Ready says that its controller ran; the environments say how the promotion stands.
  - apiVersion: promoter.argoproj.io/v1alpha1
    kind: PromotionStrategy
    failed: &promoter-failed >-
      status.conditions.exists(c, c.type == 'Ready' && c.status == 'False')
      || status.environments.exists(e, e.phase == 'failure')
    inProgress: status.environments.exists(e, e.active.commitStatuses.exists(s, s.phase == 'pending'))
    current: >-
      status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
      && status.environments.all(e, e.active.dry.sha == e.proposed.dry.sha)
  - apiVersion: promoter.argoproj.io/v1alpha1
    kind: ChangeTransferPolicy
    failed: *promoter-failed
    current: >-
      status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
      && status.active.dry.sha == status.proposed.dry.sha
  - apiVersion: promoter.argoproj.io/v1alpha1
    failed: *promoter-failed
    current: >-
      status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
      && !(has(status.environments) && status.environments.exists(e, has(e.phase) && e.phase == 'pending'))

  # Strimzi. A node pool's health is reported on its Kafka, and a connector can be Ready with failed tasks.
  - {apiVersion: kafka.strimzi.io/v1, kind: KafkaNodePool, current: has(status.observedGeneration)}
  - apiVersion: kafka.strimzi.io/v1
    kind: KafkaConnector
    failed: >-
      status.connectorStatus.connector.state == 'FAILED' || status.connectorStatus.tasks.exists(t, t.state == 'FAILED')
    current: status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')

  # KEDA. Ready stays True while a broken trigger is replaced by its fallback.
  - {apiVersion: keda.sh/v1alpha1, kind: TriggerAuthentication, current: "true"}
  - {apiVersion: keda.sh/v1alpha1, kind: ClusterTriggerAuthentication, current: "true"}
  - apiVersion: keda.sh/v1alpha1
    kind: ScaledObject
    failed: >-
      status.conditions.exists(c, c.type == 'Fallback' && c.status == 'True'
        || c.type == 'Ready' && c.status == 'False' && c.reason == 'TriggerError')
    current: status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')

  # External Secrets. A generator is only read.
  - {apiVersion: generators.external-secrets.io/v1alpha1, current: "true"}

  # Crossplane. Settings have no conditions, and a package needs both of its own.
  - {apiVersion: apiextensions.crossplane.io/v1, kind: Composition, current: "true"}
  - {apiVersion: apiextensions.crossplane.io/v1beta1, kind: EnvironmentConfig, current: "true"}
  - {apiVersion: pkg.crossplane.io/v1beta1, kind: DeploymentRuntimeConfig, current: "true"}
  - {apiVersion: pkg.crossplane.io/v1beta1, kind: ImageConfig, current: "true"}
  - {apiVersion: "*.crossplane.io/v1", kind: ProviderConfig, current: "true"}
  - {apiVersion: "*.crossplane.io/v1", kind: ClusterProviderConfig, current: "true"}
  - {apiVersion: "*.upbound.io/v1", kind: ProviderConfig, current: "true"}
  - {apiVersion: "*.upbound.io/v1", kind: ClusterProviderConfig, current: "true"}

  # Config Connector. Its own two kinds have a flag and a list of errors in place of conditions.
  - apiVersion: core.cnrm.cloud.google.com/v1beta1
    current: status.healthy
    message: status.errors[0]

  # Knative Serving, where False is final and Unknown means on its way.
  - apiVersion: serving.knative.dev/v1
    failed: status.conditions.exists(c, c.type == 'Ready' && c.status == 'False')
    current: status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')

  # Cluster API. A template's status is optional, and a pool that an autoscaler drives is always scaling.
  - {apiVersion: "*.cluster.x-k8s.io/v1beta2", kind: "*Template", current: "true"}
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: MachinePool
    failed: status.phase == 'Failed' || has(status.failureReason)
    current: status.conditions.exists(c, c.type in ['Ready', 'Available'] && c.status == 'True')

  # Gloo Edge, whose state is a word or its number, reported once or by namespace.
  - apiVersion: gloo.solo.io/v1
    failed: &gloo-failed >-
      status.state in ['Rejected', 'Warning', 2, 3]
      || status.statuses.exists(n, status.statuses[n].state in ['Rejected', 'Warning', 2, 3])
    current: &gloo-current >-
      status.state in ['Accepted', 1] || status.statuses.all(n, status.statuses[n].state in ['Accepted', 1])
  - {apiVersion: gateway.solo.io/v1, failed: *gloo-failed, current: *gloo-current}

  # Operator Lifecycle Manager. An install plan is cleaned up some time after it ran.
  - apiVersion: operators.coreos.com/v1alpha1
    kind: Subscription
    failed: >-
      status.conditions.exists(c, c.status == 'True'
        && c.type in ['ResolutionFailed', 'InstallPlanFailed', 'CatalogSourcesUnhealthy'])
    current: status.state == 'AtLatestKnown' && has(status.installedCSV)

  # Karpenter. A claim's conditions appear one by one.
  - apiVersion: karpenter.sh/v1
    kind: NodeClaim
    failed: status.conditions.exists(c, c.type in ['Launched', 'Ready'] && c.status == 'False')
    current: status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')

  # KubeVirt. A machine that is told not to run is never ready.
  - apiVersion: kubevirt.io/v1
    kind: VirtualMachine
    failed: status.conditions.exists(c, c.type == 'Failure' && c.status == 'True')
    current: >-
      status.ready || status.printableStatus == 'Stopped'
        && (spec.running == false || spec.runStrategy in ['Halted', 'Manual'])

  # Rook. Ready says that the operator is done; Ceph's own verdict is beside it, and warnings are everyday.
  - apiVersion: ceph.rook.io/v1
    kind: CephCluster
    inProgress: status.phase in ['Progressing', 'Connecting']
    failed: status.phase == 'Failure' || status.ceph.health == 'HEALTH_ERR'
    current: status.ceph.health in ['HEALTH_OK', 'HEALTH_WARN']
    message: status.phase + ', ' + status.ceph.health

  # Flink, whose jobs are meant to keep running.
  - apiVersion: flink.apache.org/v1beta1
    kind: FlinkSessionJob
    failed: status.jobStatus.state == 'FAILED'
    current: status.jobStatus.state in ['RUNNING', 'FINISHED'] || status.lifecycleState == 'SUSPENDED'

  # Kinds that are only read by a proxy, an agent or an admission webhook, and normally never get a status.
  - {apiVersion: networking.istio.io/v1, current: "true"}
  - {apiVersion: security.istio.io/v1, current: "true"}
  - {apiVersion: telemetry.istio.io/v1, current: "true"}
  - {apiVersion: extensions.istio.io/v1alpha1, current: "true"}
  - {apiVersion: traefik.io/v1alpha1, current: "true"}
  - {apiVersion: traefik.containo.us/v1alpha1, current: "true"}
  - {apiVersion: getambassador.io/v3alpha1, kind: Mapping, current: "true"}
  - {apiVersion: metallb.io/v1beta1, current: "true"}
  - {apiVersion: crd.projectcalico.org/v1, current: "true"}
  - {apiVersion: k8s.cni.cncf.io/v1, current: "true"}
  - {apiVersion: cilium.io/v2, kind: CiliumNetworkPolicy, current: "true"}
  - {apiVersion: cilium.io/v2, kind: CiliumClusterwideNetworkPolicy, current: "true"}
  - {apiVersion: configuration.konghq.com/v1, kind: KongPlugin, current: "true"}
  - {apiVersion: configuration.konghq.com/v1, kind: KongClusterPlugin, current: "true"}
  - {apiVersion: gateway.envoyproxy.io/v1alpha1, kind: EnvoyProxy, current: "true"}
  - {apiVersion: projectcontour.io/v1, kind: TLSCertificateDelegation, current: "true"}
  - {apiVersion: cloud.google.com/v1, kind: BackendConfig, current: "true"}
  - {apiVersion: networking.gke.io/v1beta1, kind: FrontendConfig, current: "true"}
  - {apiVersion: opentelemetry.io/v1alpha1, kind: Instrumentation, current: "true"}
  - {apiVersion: secrets-store.csi.x-k8s.io/v1, kind: SecretProviderClass, current: "true"}
  - {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, current: "true"}
  - {apiVersion: velero.io/v1, kind: VolumeSnapshotLocation, current: "true"}
  - {apiVersion: kyverno.io/v2, kind: PolicyException, current: "true"}
  - {apiVersion: config.gatekeeper.sh/v1alpha1, current: "true"}
  - {apiVersion: tekton.dev/v1, kind: Task, current: "true"}
  - {apiVersion: tekton.dev/v1, kind: Pipeline, current: "true"}
  # Like an autoscaler without metrics, one without a recommendation holds nothing up.
  - {apiVersion: autoscaling.k8s.io/v1, kind: VerticalPodAutoscaler, current: "true"}
