{{- range $component, $own := include "mcbm.services" . | fromYaml }}
{{- $it := list $ $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "mcbm.metadata" $it | nindent 2 }}
spec:
  {{- /* The others' counts belong to their autoscalers: naming one here would reset it at each upgrade. */}}
  {{- if eq $component "orchestrator" }}
  replicas: {{ $own.replicas }}
  {{- end }}
  {{- if and $.Values.gpu.enabled $own.gpu }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # there may be no spare GPU for an extra pod
  {{- end }}
  selector:
    matchLabels: {{- include "mcbm.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mcbm.selector" $it | nindent 8 }}
      {{- if ne $component "inference" }}{{/* whose metrics need the key */}}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
        {{- if eq $component "orchestrator" }}
        checksum/job: {{ include (print $.Template.BasePath "/job.yaml") $ | sha256sum }}
        {{- end }}
      {{- end }}
    spec: {{- include "mcbm.pod" (append $it $own) | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "mcbm.metadata" $it | nindent 2 }}
spec:
  {{- if hasKey $.Values.stages $component }}
  clusterIP: None # gRPC balances calls over the pods itself
  {{- end }}
  selector: {{- include "mcbm.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
    {{- if not (or (eq $component "orchestrator") (eq ($own.runtime | default "") "torchserve")) }}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "mcbm.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1 # a lone replica never blocks a node's drain
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "mcbm.selector" $it | nindent 6 }}
{{- end }}
