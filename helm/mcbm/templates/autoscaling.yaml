{{- $name := include "mcbm.name" . }}
{{- $idle := int .Values.autoscaling.idleSeconds }}
{{- range $component, $own := include "mcbm.services" . | fromYaml }}
{{- if gt (int $own.minReplicas) (int $own.maxReplicas) }}
{{- fail (printf "%s has minReplicas %v, above its maxReplicas %v. Raise maxReplicas too." $component $own.minReplicas $own.maxReplicas) }}
{{- end }}
{{- end }}

{{- /* Demand is waiting plus running tasks, so a stage wants a replica for each $target of them. */}}
{{- range $stage, $own := .Values.stages }}
{{- $target := int $own.concurrency }}
{{- if and $.Values.llm.url (contains $stage (include "mcbm.llmUsers" $)) }}{{ $target = mul $target (include "mcbm.llmTasks" $) }}{{ end }}
---
{{- if include "mcbm.keda" $ }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "mcbm.metadata" (list $ $stage) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}-{{ $stage }}}
  minReplicaCount: {{ $own.minReplicas }}
  maxReplicaCount: {{ $own.maxReplicas }}
  {{- if not $own.minReplicas }}
  pollingInterval: 5
  cooldownPeriod: {{ $idle }}
  {{- end }}
  advanced:
    restoreToOriginalReplicaCount: true # an HPA that takes over cannot start from zero
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ $idle }}}
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://{{ include "mcbm.host" (list $ "orchestrator") }}:8000/v1/demand
        valueLocation: {{ $stage | replace "-" "_" }}
        targetValue: {{ quote $target }}
{{- else }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "mcbm.metadata" (list $ $stage) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-{{ $stage }}}
  minReplicas: {{ max 1 $own.minReplicas }}
  maxReplicas: {{ $own.maxReplicas }}
  behavior:
    scaleDown: {stabilizationWindowSeconds: {{ $idle }}}
  metrics:
    - type: External
      external:
        metric:
          name: mcbm_demand
          selector:
            matchLabels: {service: {{ $stage | replace "-" "_" }}}
        target: {type: AverageValue, averageValue: {{ quote $target }}}
{{- end }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "mcbm.metadata" (list . "inference") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-inference}
  minReplicas: {{ .Values.inference.minReplicas }}
  maxReplicas: {{ .Values.inference.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.inference.targetCpuPercent }}}
