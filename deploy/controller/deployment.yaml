apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollcall
  namespace: rollcall-system
  labels:
    app.kubernetes.io/name: rollcall
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcall
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollcall
    spec:
      serviceAccountName: rollcall
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rollcall
      containers:
        - name: controller
          # A placeholder. Name yours with kustomize's `images`, the chart's values, or `rollcall bootstrap --image`.
          image: registry.example.com/rollcall:0.1.0
          args: [controller, --leader-elect, "--listen=:8080", --log-format=json]
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            # 1Gi for the controller, and 512Mi for each of up to four runs of helm or kustomize.
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        # For git sources, helm and kustomize.
        - name: scratch
          emptyDir: {sizeLimit: 2Gi}
