# `spec` is also a rules file for a plain Prometheus. `max by` keeps an alert's timer running when the leader changes.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rollcall
spec:
  groups:
    - name: rollcall
      rules:
        - alert: RollcallParentStalled
          expr: max by (kind, namespace, name) (rollcall_parent_stalled) == 1 unless on (kind, namespace, name) rollcall_parent_change_failed
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has failed, and waiting will not mend it."
        - alert: RollcallDeadlineExceeded
          expr: max by (kind, namespace, name) (rollcall_parent_change_failed{reason="DeadlineExceeded"}) == 1
          labels: {severity: warning}
          annotations:
            summary: "A change to {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} was not Ready in time, and still runs."
        - alert: RollcallParentRolledBack
          expr: max by (kind, namespace, name) (rollcall_parent_change_failed{reason="RolledBack"}) == 1
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} went back from a failed change; `rollcall history` says why."
        - alert: RollcallRolloutStopped
          expr: max by (bundle) (rollcall_bundle_rollout{phase=~"Halted|RolledBack"}) == 1
          labels: {severity: warning}
          annotations:
            summary: "The rollout of bundle {{ $labels.bundle }} has stopped; `rollcall rollout status` says why."
        - alert: RollcallParentNotReady
          expr: max by (kind, namespace, name) (rollcall_parent_ready + rollcall_parent_stalled) == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is not Ready; `rollcall status` says why."
        - alert: RollcallBundleNotReady
          expr: min by (bundle) (rollcall_bundle_ready) == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Bundle {{ $labels.bundle }} does not load, so its parents may miss updates."
        - alert: RollcallNoLeader
          expr: absent(rollcall_leader == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No controller is working, so every status may be out of date.
        - alert: RollcallRequestsFailing
          expr: sum(rate(rollcall_requests_total{code=~"0|429|5.."}[5m])) / sum(rate(rollcall_requests_total[5m])) > 0.1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over a tenth of the controller's requests to the API server fail.
        - alert: RollcallBacklog
          expr: max(rollcall_queue_depth) > 100
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The controller is not keeping up with its parents.
