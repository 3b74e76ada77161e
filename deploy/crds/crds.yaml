---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addonbundles.rollcall.dev
spec:
  group: rollcall.dev
  names:
    categories:
      - rollcall
    kind: AddonBundle
    plural: addonbundles
    shortNames:
      - ab
    singular: addonbundle
  scope: Cluster
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
          name: Ready
          type: string
        - jsonPath: ".status.conditions[?(@.type==\"RolledOut\")].status"
          name: Rolled-Out
          type: string
        - jsonPath: ".status.parents.total"
          name: Parents
          type: integer
        - jsonPath: ".status.parents.ready"
          name: Parents-Ready
          type: integer
        - jsonPath: ".metadata.creationTimestamp"
          name: Age
          type: date
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
          name: Message
          priority: 1
          type: string
        - jsonPath: ".status.rollout.phase"
          name: Rollout
          priority: 1
          type: string
        - jsonPath: ".status.sourceRevision"
          name: Source-Revision
          priority: 1
          type: string
        - jsonPath: ".status.lastFetchedAt"
          name: Fetched
          priority: 1
          type: date
      name: v1alpha1
      schema:
        openAPIV3Schema:
          description: Says where an addon's packages are.
          properties:
            spec:
              description: Where an addon's packages are, and who may install them.
              properties:
                api:
                  description: A kind of the addon's own, through which it is installed.
                  properties:
                    adopt:
                      description: Take over a CRD of this name that exists already, such as one left by another operator.
                      type: boolean
                    allowBreakingChanges:
                      description: Accept a schema that drops or retypes fields which parents may have stored.
                      type: boolean
                    group:
                      description: The API group, such as addons.example.org.
                      pattern: "^[a-z0-9-]+(\\.[a-z0-9-]+)+$"
                      type: string
                    kind:
                      description: The kind, such as Guestbook.
                      pattern: "^[A-Z][A-Za-z0-9]*$"
                      type: string
                    plural:
                      description: The resource's name in URLs. The default is the kind's English plural in lower case.
                      pattern: "^[a-z][a-z0-9-]*$"
                      type: string
                    scope:
                      description: Namespaced (the default) or Cluster.
                      enum:
                        - Namespaced
                        - Cluster
                      type: string
                    shortNames:
                      description: Short names for kubectl.
                      items:
                        type: string
                      type: array
                    version:
                      description: The API version, such as v1alpha1.
                      pattern: "^[a-z][a-z0-9]*$"
                      type: string
                  required:
                    - group
                    - kind
                    - version
                  type: object
                interval:
                  description: How often a directory or a remote source is checked for changes, such as 30s or 1h30m. The default is 5m.
                  minLength: 2
                  pattern: "^([0-9]{1,4}h)?([0-9]{1,4}m)?([0-9]{1,5}s)?$"
                  type: string
                operatorVersion:
                  description: The version that addons.k8s.io/min-operator-version annotations are checked against. Unset, they are not checked.
                  type: string
                package:
                  description: The package's name in the repository. The default is the bundle's name.
                  maxLength: 253
                  pattern: "^[A-Za-z0-9][A-Za-z0-9._-]*$"
                  type: string
                rollout:
                  description: The stages in which a changed package reaches the parents. Without them, it reaches all at once.
                  properties:
                    deadline:
                      description: How long each parent has to become Ready, such as 10m. Without it, only a parent that stalls has failed.
                      maxLength: 20
                      minLength: 2
                      pattern: "^([0-9]{1,4}h)?([0-9]{1,4}m)?([0-9]{1,5}s)?$"
                      type: string
                      x-kubernetes-validations:
                        - message: must be more than 0s
                          rule: self.matches('[1-9]')
                    maxFailures:
                      description: How many parents may fail before the rollout stops. The default is 0.
                      format: int64
                      maximum: 1000
                      minimum: 0
                      type: integer
                    onFailure:
                      description: Halt (the default) lets no more parents move; Rollback also takes back those that have.
                      enum:
                        - Halt
                        - Rollback
                      type: string
                    stages:
                      description: In order. A parent is in the first that selects it, and the last takes the rest.
                      items:
                        properties:
                          approval:
                            description: Whether it starts only after `rollcall rollout approve`.
                            type: boolean
                          maxConcurrent:
                            description: "How many of its parents move at once: a count, or a share such as 25%. The default is all."
                            minimum: 1
                            pattern: "^([1-9][0-9]?|100)%$"
                            x-kubernetes-int-or-string: true
                          name:
                            description: The stage's name.
                            maxLength: 63
                            pattern: "^[A-Za-z0-9][A-Za-z0-9._-]*$"
                            type: string
                          selector:
                            description: The parents in this stage, by their labels. The last stage takes the rest, whatever it selects.
                            properties:
                              matchExpressions:
                                description: Requirements that its labels must meet.
                                items:
                                  properties:
                                    key:
                                      description: The label's key.
                                      type: string
                                    operator:
                                      description: In, NotIn, Exists or DoesNotExist.
                                      enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                      type: string
                                    values:
                                      description: For In and NotIn.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                    - key
                                    - operator
                                  type: object
                                  x-kubernetes-validations:
                                    - message: In and NotIn need values; Exists and DoesNotExist take none
                                      rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                                maxItems: 32
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: Labels that a parent must have.
                                type: object
                            type: object
                            x-kubernetes-validations:
                              - message: an empty selector takes every parent; give matchLabels or matchExpressions, or leave it out of the last stage
                                rule: "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)"
                          soak:
                            description: How long its parents must stay Ready before the next stage starts, such as 10m.
                            maxLength: 20
                            minLength: 2
                            pattern: "^([0-9]{1,4}h)?([0-9]{1,4}m)?([0-9]{1,5}s)?$"
                            type: string
                        required:
                          - name
                        type: object
                      maxItems: 32
                      minItems: 1
                      type: array
                      x-kubernetes-validations:
                        - message: two stages have the same name
                          rule: self.all(stage, self.exists_one(other, other.name == stage.name))
                        - message: every stage but the last needs a selector; one without would leave no parent for those after it
                          rule: self.all(stage, has(stage.selector) || stage.name == self[size(self) - 1].name)
                  required:
                    - stages
                  type: object
                settings:
                  description: A rollcall.yaml for packages that have none, such as charts.
                  properties:
                    allowEmpty:
                      description: Whether a render may have no objects.
                      type: boolean
                    conditions:
                      description: Children's conditions that each parent repeats.
                      items:
                        description: Stands for a list item of any shape in a schema.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    defaultNamespace:
                      description: Where the children of a cluster-scoped parent go, unless it has a targetNamespace.
                      type: string
                    health:
                      description: Health rules for the children's kinds.
                      items:
                        description: Stands for a list item of any shape in a schema.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    healthyFor:
                      description: How long the children must stay healthy before a parent is Ready, such as 30s.
                      type: string
                    observedState:
                      description: Children's fields that each parent shows in status.observedState.
                      items:
                        description: Stands for a list item of any shape in a schema.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    patches:
                      description: Changes to the rendered objects, made before a parent's own patches.
                      items:
                        description: Stands for a list item of any shape in a schema.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  type: object
                source:
                  description: Where the packages come from. Exactly one field is set.
                  maxProperties: 1
                  minProperties: 1
                  properties:
                    archive:
                      description: A package or a repository as a tar.gz in base64, as `rollcall pack` writes it.
                      type: string
                    directory:
                      description: A repository on the controller's file system.
                      properties:
                        path:
                          description: The folder, relative to the controller's --repository-root.
                          type: string
                      required:
                        - path
                      type: object
                    files:
                      additionalProperties:
                        type: string
                      description: One package, as text by path.
                      type: object
                    git:
                      description: A repository in git.
                      properties:
                        path:
                          description: The folder that holds the repository or the package. The default is the top.
                          type: string
                        ref:
                          description: A branch, a tag or a full commit hash. The default is the remote's HEAD.
                          type: string
                        secretRef:
                          description: A Secret with the credentials, and optionally ca.crt.
                          properties:
                            name:
                              description: The Secret's name.
                              type: string
                            namespace:
                              description: The Secret's namespace.
                              type: string
                          required:
                            - name
                            - namespace
                          type: object
                        url:
                          description: The git repository.
                          type: string
                        verify:
                          description: Use only a commit or a tag that one of these SSH keys has signed.
                          properties:
                            secretRef:
                              description: A Secret with cosign's public keys under names that end in .pub, or for git with allowed_signers.
                              properties:
                                name:
                                  description: The Secret's name.
                                  type: string
                                namespace:
                                  description: The Secret's namespace.
                                  type: string
                              required:
                                - name
                                - namespace
                              type: object
                          required:
                            - secretRef
                          type: object
                      required:
                        - url
                      type: object
                    helm:
                      description: A chart in a Helm repository or an OCI registry.
                      properties:
                        chart:
                          description: The chart's name.
                          maxLength: 253
                          pattern: "^[A-Za-z0-9][A-Za-z0-9._-]*$"
                          type: string
                        insecure:
                          description: Whether an oci:// registry is reached by plain HTTP.
                          type: boolean
                        repository:
                          description: The URL of a Helm repository, or oci:// and the registry's path without the chart's name.
                          pattern: "^(https?|oci)://"
                          type: string
                        secretRef:
                          description: A Secret with username and password, bearerToken or .dockerconfigjson, and optionally ca.crt.
                          properties:
                            name:
                              description: The Secret's name.
                              type: string
                            namespace:
                              description: The Secret's namespace.
                              type: string
                          required:
                            - name
                            - namespace
                          type: object
                        verify:
                          description: Use only charts that one of these cosign keys has signed. The repository must be an oci:// one.
                          properties:
                            secretRef:
                              description: A Secret with cosign's public keys under names that end in .pub, or for git with allowed_signers.
                              properties:
                                name:
                                  description: The Secret's name.
                                  type: string
                                namespace:
                                  description: The Secret's namespace.
                                  type: string
                              required:
                                - name
                                - namespace
                              type: object
                          required:
                            - secretRef
                          type: object
                        version:
                          description: A version, or a range in Helm's syntax such as 6.x. The channel stable is its highest version. The default is any but a prerelease.
                          maxLength: 512
                          type: string
                      required:
                        - chart
                        - repository
                      type: object
                    http:
                      description: A repository on a web server.
                      properties:
                        secretRef:
                          description: A Secret with username and password, or bearerToken, and optionally ca.crt.
                          properties:
                            name:
                              description: The Secret's name.
                              type: string
                            namespace:
                              description: The Secret's namespace.
                              type: string
                          required:
                            - name
                            - namespace
                          type: object
                        url:
                          description: The repository's root, or a .tar.gz or .tgz of a repository or a package.
                          pattern: "^https?://"
                          type: string
                      required:
                        - url
                      type: object
                    oci:
                      description: Packages in an OCI registry, with versions and channels as tags.
                      properties:
                        insecure:
                          description: Whether the registry is reached by plain HTTP.
                          type: boolean
                        repository:
                          description: "The registry and path, without a tag: registry.example.com/addons/guestbook."
                          type: string
                        secretRef:
                          description: A Secret with username and password, or .dockerconfigjson, and optionally ca.crt.
                          properties:
                            name:
                              description: The Secret's name.
                              type: string
                            namespace:
                              description: The Secret's namespace.
                              type: string
                          required:
                            - name
                            - namespace
                          type: object
                        verify:
                          description: Use only packages that one of these cosign keys has signed.
                          properties:
                            secretRef:
                              description: A Secret with cosign's public keys under names that end in .pub, or for git with allowed_signers.
                              properties:
                                name:
                                  description: The Secret's name.
                                  type: string
                                namespace:
                                  description: The Secret's namespace.
                                  type: string
                              required:
                                - name
                                - namespace
                              type: object
                          required:
                            - secretRef
                          type: object
                      required:
                        - repository
                      type: object
                  type: object
                tenants:
                  description: What namespaced parents that name no service account may do with the controller's rights.
                  properties:
                    allow:
                      description: The settings that such parents may use. The default is none.
                      items:
                        enum:
                          - patches
                          - imageRegistry
                          - valuesFrom
                          - adopt
                          - chartValues
                        type: string
                      type: array
                    namespaces:
                      description: The namespaces that may install this bundle; * stands for any text. The default is none, or all if the bundle has its own kind.
                      items:
                        type: string
                      type: array
                  type: object
              required:
                - source
              type: object
            status:
              default:
                observedGeneration: -1
              description: What the source offers, and how far the parents have followed.
              properties:
                channels:
                  additionalProperties:
                    type: string
                  description: The version that each channel points at. Empty for a single package, which answers to every channel.
                  type: object
                conditions:
                  description: "Ready: the source loads. RolledOut: every parent is Ready on what the source now offers. Reconciling and Stalled: a staged rollout is under way, or has stopped."
                  items:
                    description: One observation about an object, in Kubernetes' usual form.
                    properties:
                      lastTransitionTime:
                        description: When the status last changed.
                        format: date-time
                        type: string
                      message:
                        description: The cause, for people.
                        type: string
                      observedGeneration:
                        description: The generation that this condition was computed from.
                        format: int64
                        type: integer
                      reason:
                        description: The cause, in one word.
                        type: string
                      status:
                        description: True, False or Unknown.
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        type: string
                      type:
                        description: What is observed, such as Ready.
                        type: string
                    required:
                      - status
                      - type
                    type: object
                  type: array
                  x-kubernetes-list-map-keys:
                    - type
                  x-kubernetes-list-type: map
                errors:
                  description: What is wrong in the packages.
                  items:
                    type: string
                  type: array
                lastFetchedAt:
                  description: When a remote source or a directory was last fetched. It is renewed at most every four minutes if nothing else changes.
                  format: date-time
                  type: string
                lastHandledFetch:
                  description: The value that the annotation rollcall.dev/fetch had when the last fetch began.
                  type: string
                needsChannel:
                  description: True for a repository, which offers a parent that names no version only what its channel points at.
                  type: boolean
                observedGeneration:
                  description: The generation that this status was computed from; -1 until the controller has reported.
                  format: int64
                  type: integer
                parents:
                  description: How many parents use this bundle.
                  properties:
                    ready:
                      description: Those that are Ready on it.
                      format: int64
                      type: integer
                    total:
                      description: All parents of this bundle.
                      format: int64
                      type: integer
                    updated:
                      description: Those whose status describes the revision that the bundle now offers them.
                      format: int64
                      type: integer
                  type: object
                revision:
                  description: The digest of everything that the source offers.
                  type: string
                rollout:
                  description: How far the latest change has got through the stages.
                  properties:
                    admitted:
                      description: The last parent of that stage that may move, in the order of kind, namespace and name; * for all.
                      type: string
                    failed:
                      description: The parents that have failed on this change.
                      items:
                        type: string
                      type: array
                    from:
                      description: The last revision of the bundle that was rolled out in full.
                      type: string
                    fromOffers:
                      description: What `from` offered, for the parents that wait.
                      properties:
                        revisions:
                          additionalProperties:
                            type: string
                          description: Each package's digest, by `version/NAME` and `channel/NAME`. A single package is also `channel/*`.
                          type: object
                        sourceRevisions:
                          additionalProperties:
                            type: string
                          description: The commit or the artifact's digest that each of those came from.
                          type: object
                      type: object
                    lastHandledAbort:
                      description: The last value of the annotation rollcall.dev/abort that was acted on.
                      type: string
                    lastHandledRetry:
                      description: The last value of the annotation rollcall.dev/retry that was acted on.
                      type: string
                    message:
                      description: What it waits for, or why it has stopped.
                      type: string
                    number:
                      description: Counts the rollouts. A change that replaces one under way keeps its number.
                      format: int64
                      type: integer
                    passed:
                      description: The stages that are done.
                      items:
                        type: string
                      type: array
                    phase:
                      description: Progressing, Soaking, AwaitingApproval, Halted, RolledBack or Done.
                      enum:
                        - Progressing
                        - Soaking
                        - AwaitingApproval
                        - Halted
                        - RolledBack
                        - Done
                      type: string
                    retries:
                      description: How often `rollcall rollout retry` has resumed a rollout.
                      format: int64
                      type: integer
                    soakingSince:
                      description: When that stage's soak began.
                      format: date-time
                      type: string
                    stage:
                      description: The stage that it is at.
                      type: string
                    stages:
                      description: Each stage's progress.
                      items:
                        properties:
                          failed:
                            description: Those that have failed on it.
                            format: int64
                            type: integer
                          name:
                            description: The stage's name.
                            type: string
                          ready:
                            description: Those that are Ready on it.
                            format: int64
                            type: integer
                          total:
                            description: Its parents that the change concerns.
                            format: int64
                            type: integer
                          updated:
                            description: Those that have taken it.
                            format: int64
                            type: integer
                        type: object
                      type: array
                    to:
                      description: The revision that is being rolled out.
                      type: string
                    toOffers:
                      description: What `to` offers.
                      properties:
                        revisions:
                          additionalProperties:
                            type: string
                          description: Each package's digest, by `version/NAME` and `channel/NAME`. A single package is also `channel/*`.
                          type: object
                        sourceRevisions:
                          additionalProperties:
                            type: string
                          description: The commit or the artifact's digest that each of those came from.
                          type: object
                      type: object
                  type: object
                sourceRevision:
                  description: The commit that was fetched, or the digest of the artifact that the channel stable points at.
                  type: string
                versions:
                  description: The versions found, lowest first.
                  items:
                    properties:
                      health:
                        description: The package's health rules, so that children are judged alike after a restart while the source is down.
                        items:
                          description: Stands for a list item of any shape in a schema.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      healthyForMillis:
                        description: The package's healthyFor in milliseconds, for the same reason.
                        format: int64
                        type: integer
                      revision:
                        description: The package's digest, which a parent on this version shows in its status.
                        type: string
                      sourceRevision:
                        description: The commit or the artifact's digest that it came from.
                        type: string
                      version:
                        description: The package's version; empty if it has none.
                        type: string
                    type: object
                  type: array
              type: object
          required:
            - spec
          type: object
      served: true
      storage: true
      subresources:
        status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    applyset.kubernetes.io/is-parent-type: "true"
  name: addonreleases.rollcall.dev
spec:
  group: rollcall.dev
  names:
    categories:
      - rollcall
    kind: AddonRelease
    plural: addonreleases
    shortNames:
      - ar
    singular: addonrelease
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
          name: Ready
          type: string
        - jsonPath: ".status.phase"
          name: Phase
          type: string
        - jsonPath: ".status.summary"
          name: Summary
          type: string
        - jsonPath: ".status.version"
          name: Version
          type: string
        - jsonPath: ".metadata.creationTimestamp"
          name: Age
          type: date
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
          name: Message
          priority: 1
          type: string
      name: v1alpha1
      schema:
        openAPIV3Schema:
          description: One install of an addon, in a namespace.
          properties:
            spec:
              description: Which addon to install, and how.
              properties:
                adopt:
                  description: Take over objects that exist and belong to no other parent.
                  type: boolean
                bundle:
                  description: The name of the AddonBundle to install.
                  maxLength: 253
                  minLength: 1
                  type: string
                channel:
                  description: The channel to follow. The default is stable.
                  maxLength: 128
                  pattern: "^([A-Za-z0-9][A-Za-z0-9._-]*)?$"
                  type: string
                commonLabels:
                  additionalProperties:
                    type: string
                  description: Labels for each child's own metadata. Selectors and pod templates do not get them.
                  type: object
                createNamespace:
                  description: Add the target namespace as a child.
                  type: boolean
                deadline:
                  description: How long a new render has to become Ready, such as 10m. Without it, only a render that stalls has failed.
                  maxLength: 20
                  minLength: 2
                  pattern: "^([0-9]{1,4}h)?([0-9]{1,4}m)?([0-9]{1,5}s)?$"
                  type: string
                deletionPolicy:
                  description: Delete (the default) removes the children with the parent; Orphan leaves them running.
                  enum:
                    - Delete
                    - Orphan
                  type: string
                dependsOn:
                  description: Parents that must be Ready, or other objects that must be Current, before this one's changes are applied.
                  items:
                    properties:
                      group:
                        description: The kind's API group. A core kind needs none, and a kind of parent only if two groups have it.
                        type: string
                      kind:
                        description: A kind of parent, such as AddonRelease, or any other kind.
                        type: string
                      name:
                        description: The object's name.
                        type: string
                      namespace:
                        description: The object's namespace. The default is this parent's.
                        type: string
                    required:
                      - kind
                      - name
                    type: object
                  maxItems: 64
                  type: array
                history:
                  description: How many renders are stored to go back to, the present one included. The default is none.
                  format: int64
                  maximum: 100
                  minimum: 0
                  type: integer
                imageRegistry:
                  description: Replaces the registry host of every container's image, and keeps its path, tag and digest.
                  type: string
                onFailure:
                  description: Hold (the default) leaves a failed render in place; Rollback applies the last one that was Ready, and implies a history.
                  enum:
                    - Hold
                    - Rollback
                  type: string
                patches:
                  description: "Changes to the rendered objects: partial objects, or {target: {kind, name}, ops: [JSON patch]}."
                  items:
                    description: Stands for a list item of any shape in a schema.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type: array
                releaseName:
                  description: What a chart sees as .Release.Name. The default is the parent's name.
                  maxLength: 53
                  pattern: "^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$"
                  type: string
                rollbackTo:
                  description: The number of a render in status.history. While it is set, that render runs, whatever the bundle and the values say.
                  format: int64
                  minimum: 1
                  type: integer
                serviceAccountName:
                  description: The account of the parent's own namespace as which children are written. Only for namespaced parents.
                  pattern: "^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$"
                  type: string
                suspend:
                  description: Stop applying, repairing and pruning. Health is still reported.
                  type: boolean
                targetNamespace:
                  description: Where children that name no namespace go. The default is the parent's namespace, else the package's defaultNamespace.
                  pattern: "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"
                  type: string
                values:
                  description: What the templates see as `values`. They win over valuesFrom and the package's defaults.
                  nullable: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                valuesFrom:
                  description: Values from Secrets, ConfigMaps or other objects, which are watched. A later one wins.
                  items:
                    properties:
                      apiVersion:
                        description: The object's API group and version. The default is v1.
                        maxLength: 317
                        pattern: "^([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+$"
                        type: string
                      key:
                        description: The key of a Secret or a ConfigMap. It holds the values as YAML, or with targetPath one string. The default is values.yaml.
                        type: string
                      kind:
                        description: Secret or ConfigMap, or with `value` any kind.
                        maxLength: 63
                        pattern: "^[A-Z][A-Za-z0-9]*$"
                        type: string
                      name:
                        description: The object's name.
                        pattern: "^[A-Za-z0-9][A-Za-z0-9._:-]{0,252}$"
                        type: string
                      namespace:
                        description: The object's namespace. A cluster-scoped parent must give it; a namespaced one reads only its own.
                        type: string
                      optional:
                        description: Go on without it while the object, the key or the field is not there.
                        type: boolean
                      targetPath:
                        description: Where in the values it goes, such as db.password. Without it, what is read must be a map of values.
                        type: string
                      value:
                        description: In place of a key, a CEL expression over the object, such as spec.clusterIP.
                        type: string
                    required:
                      - kind
                      - name
                    type: object
                  maxItems: 32
                  type: array
                version:
                  description: The package version to install. It wins over channel.
                  maxLength: 128
                  pattern: "^([A-Za-z0-9][A-Za-z0-9._+-]*)?$"
                  type: string
              required:
                - bundle
              type: object
            status:
              default:
                observedGeneration: -1
              description: What Rollcall last observed of a parent and its children.
              properties:
                children:
                  description: Each child's health, abnormal ones first; at most 1,000.
                  items:
                    description: One child, as last observed.
                    properties:
                      apiVersion:
                        description: The child's API group and version.
                        type: string
                      health:
                        description: Current, InProgress, Failed, Terminating, NotFound or Unknown.
                        enum:
                          - Current
                          - InProgress
                          - Failed
                          - Terminating
                          - NotFound
                          - Unknown
                        type: string
                      kind:
                        description: The child's kind.
                        type: string
                      lastTransitionTime:
                        description: When the health last changed.
                        format: date-time
                        type: string
                      message:
                        description: Why, for people.
                        type: string
                      name:
                        description: The child's name.
                        type: string
                      namespace:
                        description: The child's namespace; absent if it is cluster-scoped.
                        type: string
                      reason:
                        description: Why, in one word.
                        type: string
                      specUpToDate:
                        description: Whether the rendered spec is applied, and observed where the child reports a generation.
                        type: boolean
                      version:
                        description: The child's app.kubernetes.io/version label.
                        type: string
                      watchedOnly:
                        description: Whether someone else manages it, so that it is only judged.
                        type: boolean
                    required:
                      - apiVersion
                      - health
                      - kind
                      - name
                    type: object
                  type: array
                conditions:
                  description: Ready, Stalled while it is True, and the children's conditions that the package repeats.
                  items:
                    description: One observation about an object, in Kubernetes' usual form.
                    properties:
                      lastTransitionTime:
                        description: When the status last changed.
                        format: date-time
                        type: string
                      message:
                        description: The cause, for people.
                        type: string
                      observedGeneration:
                        description: The generation that this condition was computed from.
                        format: int64
                        type: integer
                      reason:
                        description: The cause, in one word.
                        type: string
                      status:
                        description: True, False or Unknown.
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        type: string
                      type:
                        description: What is observed, such as Ready.
                        type: string
                    required:
                      - status
                      - type
                    type: object
                  type: array
                  x-kubernetes-list-map-keys:
                    - type
                  x-kubernetes-list-type: map
                currentRender:
                  description: The number of the one that runs.
                  format: int64
                  type: integer
                errors:
                  description: What stopped a render, an apply or a delete.
                  items:
                    type: string
                  type: array
                generated:
                  additionalProperties:
                    type: string
                  description: The names of the generated values that have been stored, each with the last request to rotate it.
                  type: object
                healthy:
                  description: True exactly when the Ready condition is True.
                  type: boolean
                history:
                  description: The renders that were applied, newest first.
                  items:
                    description: One render that was applied.
                    properties:
                      appliedAt:
                        description: When it began to be applied. The deadline counts from here.
                        format: date-time
                        type: string
                      fallback:
                        description: The last render before it that was Ready.
                        format: int64
                        type: integer
                      inputs:
                        description: A digest of the package, the values and the settings. A new one makes a new render.
                        type: string
                      message:
                        description: Why it failed.
                        type: string
                      number:
                        description: What rollbackTo calls this render.
                        format: int64
                        type: integer
                      outcome:
                        description: Progressing, Ready once it has been, Failed, or Superseded if another replaced it before either.
                        enum:
                          - Progressing
                          - Ready
                          - Failed
                          - Superseded
                        type: string
                      revision:
                        description: The package's digest.
                        type: string
                      rolledBack:
                        description: Whether the controller went back from it to its fallback.
                        type: boolean
                      sourceRevision:
                        description: The commit or the artifact's digest that the package came from.
                        type: string
                      stored:
                        description: Whether its objects are stored, so that the parent can go back to it.
                        type: boolean
                      version:
                        description: The package's version.
                        type: string
                    type: object
                  type: array
                kept:
                  description: Objects that the package no longer lists and that were left in place, not deleted; the latest 100.
                  items:
                    type: string
                  type: array
                lastHandledRetry:
                  description: The last value of the annotation rollcall.dev/retry that was acted on.
                  type: string
                lastReadyVersion:
                  description: The version on which the parent was last Ready.
                  type: string
                observedGeneration:
                  description: The generation that this status was computed from; -1 until the controller has reported.
                  format: int64
                  type: integer
                observedState:
                  description: The children's fields that the package repeats.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                phase:
                  description: The parent's state in one word.
                  enum:
                    - Current
                    - InProgress
                    - Applying
                    - Failed
                    - VersionMismatch
                    - Terminating
                  type: string
                repeatedConditions:
                  description: The types of the conditions that are repeated from children, which tells them from other writers' conditions.
                  items:
                    type: string
                  type: array
                revision:
                  description: The digest of that package. Values are no part of it.
                  type: string
                rollout:
                  description: The change that this parent last took in a staged rollout of its bundle.
                  properties:
                    choice:
                      description: The version or the channel that the parent followed.
                      type: string
                    from:
                      description: The revision that the rollout started from. Another bundle's rollout may have the same number.
                      type: string
                    number:
                      description: The rollout's number in the bundle's status.
                      format: int64
                      type: integer
                    readyGeneration:
                      description: The last generation that was Ready on that package.
                      format: int64
                      type: integer
                    retries:
                      description: How often the rollout had been retried.
                      format: int64
                      type: integer
                    revision:
                      description: The digest of the package that it took.
                      type: string
                    rolledBackWith:
                      description: "If the rollout took the parent back to that package: the digest of the inputs that it went back with."
                      type: string
                    unreadySince:
                      description: Since when it has not been Ready on that package. The rollout's deadline counts from here.
                      format: date-time
                      type: string
                    wasReady:
                      description: Whether it was Ready before the rollout reached it. Only then can it fail the rollout.
                      type: boolean
                  type: object
                sourceRevision:
                  description: The commit or the artifact's digest that brought this package.
                  type: string
                summary:
                  description: Current children / all children.
                  type: string
                version:
                  description: The version of the package that this status describes.
                  type: string
              type: object
          required:
            - spec
          type: object
      served: true
      storage: true
      subresources:
        status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    applyset.kubernetes.io/is-parent-type: "true"
  name: clusteraddonreleases.rollcall.dev
spec:
  group: rollcall.dev
  names:
    categories:
      - rollcall
    kind: ClusterAddonRelease
    plural: clusteraddonreleases
    shortNames:
      - car
    singular: clusteraddonrelease
  scope: Cluster
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
          name: Ready
          type: string
        - jsonPath: ".status.phase"
          name: Phase
          type: string
        - jsonPath: ".status.summary"
          name: Summary
          type: string
        - jsonPath: ".status.version"
          name: Version
          type: string
        - jsonPath: ".metadata.creationTimestamp"
          name: Age
          type: date
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
          name: Message
          priority: 1
          type: string
      name: v1alpha1
      schema:
        openAPIV3Schema:
          description: One install of an addon, for the cluster.
          properties:
            spec:
              description: Which addon to install, and how.
              properties:
                adopt:
                  description: Take over objects that exist and belong to no other parent.
                  type: boolean
                bundle:
                  description: The name of the AddonBundle to install.
                  maxLength: 253
                  minLength: 1
                  type: string
                channel:
                  description: The channel to follow. The default is stable.
                  maxLength: 128
                  pattern: "^([A-Za-z0-9][A-Za-z0-9._-]*)?$"
                  type: string
                commonLabels:
                  additionalProperties:
                    type: string
                  description: Labels for each child's own metadata. Selectors and pod templates do not get them.
                  type: object
                createNamespace:
                  description: Add the target namespace as a child.
                  type: boolean
                deadline:
                  description: How long a new render has to become Ready, such as 10m. Without it, only a render that stalls has failed.
                  maxLength: 20
                  minLength: 2
                  pattern: "^([0-9]{1,4}h)?([0-9]{1,4}m)?([0-9]{1,5}s)?$"
                  type: string
                deletionPolicy:
                  description: Delete (the default) removes the children with the parent; Orphan leaves them running.
                  enum:
                    - Delete
                    - Orphan
                  type: string
                dependsOn:
                  description: Parents that must be Ready, or other objects that must be Current, before this one's changes are applied.
                  items:
                    properties:
                      group:
                        description: The kind's API group. A core kind needs none, and a kind of parent only if two groups have it.
                        type: string
                      kind:
                        description: A kind of parent, such as AddonRelease, or any other kind.
                        type: string
                      name:
                        description: The object's name.
                        type: string
                      namespace:
                        description: The object's namespace. The default is this parent's.
                        type: string
                    required:
                      - kind
                      - name
                    type: object
                  maxItems: 64
                  type: array
                history:
                  description: How many renders are stored to go back to, the present one included. The default is none.
                  format: int64
                  maximum: 100
                  minimum: 0
                  type: integer
                imageRegistry:
                  description: Replaces the registry host of every container's image, and keeps its path, tag and digest.
                  type: string
                onFailure:
                  description: Hold (the default) leaves a failed render in place; Rollback applies the last one that was Ready, and implies a history.
                  enum:
                    - Hold
                    - Rollback
                  type: string
                patches:
                  description: "Changes to the rendered objects: partial objects, or {target: {kind, name}, ops: [JSON patch]}."
                  items:
                    description: Stands for a list item of any shape in a schema.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type: array
                releaseName:
                  description: What a chart sees as .Release.Name. The default is the parent's name.
                  maxLength: 53
                  pattern: "^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$"
                  type: string
                rollbackTo:
                  description: The number of a render in status.history. While it is set, that render runs, whatever the bundle and the values say.
                  format: int64
                  minimum: 1
                  type: integer
                serviceAccountName:
                  description: The account of the parent's own namespace as which children are written. Only for namespaced parents.
                  pattern: "^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$"
                  type: string
                suspend:
                  description: Stop applying, repairing and pruning. Health is still reported.
                  type: boolean
                targetNamespace:
                  description: Where children that name no namespace go. The default is the parent's namespace, else the package's defaultNamespace.
                  pattern: "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"
                  type: string
                values:
                  description: What the templates see as `values`. They win over valuesFrom and the package's defaults.
                  nullable: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                valuesFrom:
                  description: Values from Secrets, ConfigMaps or other objects, which are watched. A later one wins.
                  items:
                    properties:
                      apiVersion:
                        description: The object's API group and version. The default is v1.
                        maxLength: 317
                        pattern: "^([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+$"
                        type: string
                      key:
                        description: The key of a Secret or a ConfigMap. It holds the values as YAML, or with targetPath one string. The default is values.yaml.
                        type: string
                      kind:
                        description: Secret or ConfigMap, or with `value` any kind.
                        maxLength: 63
                        pattern: "^[A-Z][A-Za-z0-9]*$"
                        type: string
                      name:
                        description: The object's name.
                        pattern: "^[A-Za-z0-9][A-Za-z0-9._:-]{0,252}$"
                        type: string
                      namespace:
                        description: The object's namespace. A cluster-scoped parent must give it; a namespaced one reads only its own.
                        type: string
                      optional:
                        description: Go on without it while the object, the key or the field is not there.
                        type: boolean
                      targetPath:
                        description: Where in the values it goes, such as db.password. Without it, what is read must be a map of values.
                        type: string
                      value:
                        description: In place of a key, a CEL expression over the object, such as spec.clusterIP.
                        type: string
                    required:
                      - kind
                      - name
                    type: object
                  maxItems: 32
                  type: array
                version:
                  description: The package version to install. It wins over channel.
                  maxLength: 128
                  pattern: "^([A-Za-z0-9][A-Za-z0-9._+-]*)?$"
                  type: string
              required:
                - bundle
              type: object
              x-kubernetes-validations:
                - message: a cluster-scoped parent acts with the controller's rights; to use serviceAccountName, create an AddonRelease
                  rule: "!has(self.serviceAccountName)"
                - message: each valuesFrom entry of a cluster-scoped parent needs a namespace
                  rule: "!has(self.valuesFrom) || self.valuesFrom.all(source, has(source.__namespace__) || !(source.kind in ['Secret', 'ConfigMap']))"
            status:
              default:
                observedGeneration: -1
              description: What Rollcall last observed of a parent and its children.
              properties:
                children:
                  description: Each child's health, abnormal ones first; at most 1,000.
                  items:
                    description: One child, as last observed.
                    properties:
                      apiVersion:
                        description: The child's API group and version.
                        type: string
                      health:
                        description: Current, InProgress, Failed, Terminating, NotFound or Unknown.
                        enum:
                          - Current
                          - InProgress
                          - Failed
                          - Terminating
                          - NotFound
                          - Unknown
                        type: string
                      kind:
                        description: The child's kind.
                        type: string
                      lastTransitionTime:
                        description: When the health last changed.
                        format: date-time
                        type: string
                      message:
                        description: Why, for people.
                        type: string
                      name:
                        description: The child's name.
                        type: string
                      namespace:
                        description: The child's namespace; absent if it is cluster-scoped.
                        type: string
                      reason:
                        description: Why, in one word.
                        type: string
                      specUpToDate:
                        description: Whether the rendered spec is applied, and observed where the child reports a generation.
                        type: boolean
                      version:
                        description: The child's app.kubernetes.io/version label.
                        type: string
                      watchedOnly:
                        description: Whether someone else manages it, so that it is only judged.
                        type: boolean
                    required:
                      - apiVersion
                      - health
                      - kind
                      - name
                    type: object
                  type: array
                conditions:
                  description: Ready, Stalled while it is True, and the children's conditions that the package repeats.
                  items:
                    description: One observation about an object, in Kubernetes' usual form.
                    properties:
                      lastTransitionTime:
                        description: When the status last changed.
                        format: date-time
                        type: string
                      message:
                        description: The cause, for people.
                        type: string
                      observedGeneration:
                        description: The generation that this condition was computed from.
                        format: int64
                        type: integer
                      reason:
                        description: The cause, in one word.
                        type: string
                      status:
                        description: True, False or Unknown.
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        type: string
                      type:
                        description: What is observed, such as Ready.
                        type: string
                    required:
                      - status
                      - type
                    type: object
                  type: array
                  x-kubernetes-list-map-keys:
                    - type
                  x-kubernetes-list-type: map
                currentRender:
                  description: The number of the one that runs.
                  format: int64
                  type: integer
                errors:
                  description: What stopped a render, an apply or a delete.
                  items:
                    type: string
                  type: array
                generated:
                  additionalProperties:
                    type: string
                  description: The names of the generated values that have been stored, each with the last request to rotate it.
                  type: object
                healthy:
                  description: True exactly when the Ready condition is True.
                  type: boolean
                history:
                  description: The renders that were applied, newest first.
                  items:
                    description: One render that was applied.
                    properties:
                      appliedAt:
                        description: When it began to be applied. The deadline counts from here.
                        format: date-time
                        type: string
                      fallback:
                        description: The last render before it that was Ready.
                        format: int64
                        type: integer
                      inputs:
                        description: A digest of the package, the values and the settings. A new one makes a new render.
                        type: string
                      message:
                        description: Why it failed.
                        type: string
                      number:
                        description: What rollbackTo calls this render.
                        format: int64
                        type: integer
                      outcome:
                        description: Progressing, Ready once it has been, Failed, or Superseded if another replaced it before either.
                        enum:
                          - Progressing
                          - Ready
                          - Failed
                          - Superseded
                        type: string
                      revision:
                        description: The package's digest.
                        type: string
                      rolledBack:
                        description: Whether the controller went back from it to its fallback.
                        type: boolean
                      sourceRevision:
                        description: The commit or the artifact's digest that the package came from.
                        type: string
                      stored:
                        description: Whether its objects are stored, so that the parent can go back to it.
                        type: boolean
                      version:
                        description: The package's version.
                        type: string
                    type: object
                  type: array
                kept:
                  description: Objects that the package no longer lists and that were left in place, not deleted; the latest 100.
                  items:
                    type: string
                  type: array
                lastHandledRetry:
                  description: The last value of the annotation rollcall.dev/retry that was acted on.
                  type: string
                lastReadyVersion:
                  description: The version on which the parent was last Ready.
                  type: string
                observedGeneration:
                  description: The generation that this status was computed from; -1 until the controller has reported.
                  format: int64
                  type: integer
                observedState:
                  description: The children's fields that the package repeats.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                phase:
                  description: The parent's state in one word.
                  enum:
                    - Current
                    - InProgress
                    - Applying
                    - Failed
                    - VersionMismatch
                    - Terminating
                  type: string
                repeatedConditions:
                  description: The types of the conditions that are repeated from children, which tells them from other writers' conditions.
                  items:
                    type: string
                  type: array
                revision:
                  description: The digest of that package. Values are no part of it.
                  type: string
                rollout:
                  description: The change that this parent last took in a staged rollout of its bundle.
                  properties:
                    choice:
                      description: The version or the channel that the parent followed.
                      type: string
                    from:
                      description: The revision that the rollout started from. Another bundle's rollout may have the same number.
                      type: string
                    number:
                      description: The rollout's number in the bundle's status.
                      format: int64
                      type: integer
                    readyGeneration:
                      description: The last generation that was Ready on that package.
                      format: int64
                      type: integer
                    retries:
                      description: How often the rollout had been retried.
                      format: int64
                      type: integer
                    revision:
                      description: The digest of the package that it took.
                      type: string
                    rolledBackWith:
                      description: "If the rollout took the parent back to that package: the digest of the inputs that it went back with."
                      type: string
                    unreadySince:
                      description: Since when it has not been Ready on that package. The rollout's deadline counts from here.
                      format: date-time
                      type: string
                    wasReady:
                      description: Whether it was Ready before the rollout reached it. Only then can it fail the rollout.
                      type: boolean
                  type: object
                sourceRevision:
                  description: The commit or the artifact's digest that brought this package.
                  type: string
                summary:
                  description: Current children / all children.
                  type: string
                version:
                  description: The version of the package that this status describes.
                  type: string
              type: object
          required:
            - spec
          type: object
      served: true
      storage: true
      subresources:
        status: {}
