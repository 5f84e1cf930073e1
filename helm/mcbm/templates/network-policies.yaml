{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $stages := keys .Values.stages | sortAlpha }}
{{- $services := keys (include "mcbm.services" . | fromYaml) | sortAlpha }}
{{- range $component := concat $services (list "run" "test") (empty .Values.s3.endpoint | ternary (list "minio") list) }}

{{- /* A policy cannot name a host, so what lies outside the release is allowed by its port. */}}
{{- $ports := list }}
{{- $storeUser := not (has $component (list "minio" "test")) }}
{{- if and $storeUser $.Values.s3.endpoint }}{{ $ports = append $ports (include "mcbm.port" $.Values.s3.endpoint) }}{{ end }}
{{- if contains $component (include "mcbm.hubUsers" $) }}{{ $ports = append $ports (include "mcbm.port" ($.Values.hub.endpoint | default "https://huggingface.co")) }}{{ end }}
{{- if and $.Values.llm.url (contains $component (include "mcbm.llmUsers" $)) }}{{ $ports = append $ports (include "mcbm.port" $.Values.llm.url) }}{{ end }}
{{- if eq $component "orchestrator" }}{{ $ports = concat $ports (toStrings $policy.apiServerPorts) }}{{ end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "mcbm.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "mcbm.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- if eq $component "minio" }}
  ingress:
    - ports: [{port: 9000}]
      from: [{{ include "mcbm.pods" (list $ "") }}]
  {{- else if has $component $services }}
  ingress:
    - ports: [{port: 8000}]
      from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote $policy.monitoringNamespace }}}}
        {{- if eq $component "orchestrator" }}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote $policy.kedaNamespace }}}}
        {{- end }}
    {{- if has $component $stages }}
    - ports: [{port: 50051}]
      from: [{{ include "mcbm.pods" (list $ "run") }}]
    {{- else }}
    - ports: [{port: 8000}, {port: 50051}]
      {{- with $policy.clients }}
      from: {{ include "mcbm.pods" (list $ "test") | fromJson | append . | toJson }}
      {{- end }}
    {{- end }}
  {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if and $storeUser (not $.Values.s3.endpoint) }}
    - ports: [{port: 9000}]
      to: [{{ include "mcbm.pods" (list $ "minio") }}]
    {{- end }}
    {{- with get (dict "run" 50051 "test" 8000) $component }}
    - ports: [{port: {{ . }}}]
      to: [{{ include "mcbm.pods" (list $ "") }}]
    {{- end }}
    {{- range uniq $ports }}
    - ports: [{port: {{ . }}}]
    {{- end }}
    {{- range $policy.extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
