{{- /* The chart has no objects of its own. It reads the manifests that kustomize and `rollcall bootstrap` use. */}}
{{- $namespace := printf "namespace: %s" (quote .Release.Namespace) }}
{{- range list "roles/roles.yaml" "controller/account.yaml" "rbac.yaml" }}
---
{{ $.Files.Get . | replace "namespace: rollcall-system" $namespace }}
{{- end }}

{{- $deployment := .Files.Get "controller/deployment.yaml" | replace "namespace: rollcall-system" $namespace | fromYaml }}
{{- $pod := $deployment.spec.template.spec }}
{{- $container := first $pod.containers }}
{{- $_ := set $deployment.spec "replicas" (int .Values.replicas) }}
{{- $_ = set $container "image" (required "set image to the controller's image" .Values.image) }}
{{- $_ = set $container "args" (concat $container.args .Values.extraArgs) }}
{{- $_ = mergeOverwrite $container.resources .Values.resources }}
{{- range $name, $value := .Values.env }}
{{- $_ = set $container "env" (append ($container.env | default list) (dict "name" $name "value" (kindIs "string" $value | ternary $value (toJson $value)))) }}
{{- end }}
{{- range .Values.imagePullSecrets }}
{{- $_ = set $pod "imagePullSecrets" (append ($pod.imagePullSecrets | default list) (dict "name" .)) }}
{{- end }}
---
{{ toYaml $deployment }}
