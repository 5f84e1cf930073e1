{{/* The prefix of every name. It leaves room for the longest suffix within a DNS label, and for KEDA's HPA prefix. */}}
{{- define "mcbm.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (hasPrefix "mcbm" $name) }}{{ $name = print "mcbm-" $name }}{{ end -}}
{{- if gt (len $name) 32 -}}
{{- printf "%s-%s" ($name | trunc 25 | trimAll "-") (sha256sum .Release.Name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{/* The next four take (list $ COMPONENT). An empty component selects the whole release. */}}
{{- define "mcbm.selector" -}}
app.kubernetes.io/name: mcbm
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "mcbm.pods" -}}
{"podSelector": {"matchLabels": {{ include "mcbm.selector" . | fromYaml | toJson }}}}
{{- end }}

{{- define "mcbm.metadata" -}}
{{- $root := first . -}}
name: {{ include "mcbm.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "mcbm.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "mcbm.host" -}}
{{ include "mcbm.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{/* Every Deployment's values by its name, as YAML. */}}
{{- define "mcbm.services" -}}
{{- merge (pick .Values "inference" "orchestrator") .Values.stages | toYaml -}}
{{- end }}

{{- define "mcbm.keda" -}}
{{- $engine := .Values.autoscaling.engine -}}
{{- if or (eq $engine "keda") (and (eq $engine "auto") (.Capabilities.APIVersions.Has "keda.sh/v1alpha1/ScaledObject")) }}true{{ end -}}
{{- end }}

{{/* The components that download models, and those that call the LLM. */}}
{{- define "mcbm.hubUsers" }}activation-extractor concept-namer run{{ end }}
{{- define "mcbm.llmUsers" }}concept-namer annotator{{ end }}

{{/* How many LLM tasks count as one: as many as keep the replica's calls in flight, at 8 calls a task. */}}
{{- define "mcbm.llmTasks" }}{{ max 1 (div .Values.llm.concurrency 8) }}{{ end }}

{{/* Takes (list $ IMAGE VARIANT). */}}
{{- define "mcbm.image" -}}
{{- $root := first . -}}
{{- $registry := required "Set image.registry to the registry that `make images` pushed to." $root.Values.image.registry -}}
image: {{ printf "%s/%s:%s-%s" (trimSuffix "/" $registry) (index . 1) ($root.Values.image.tag | default $root.Chart.AppVersion) (last .) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
{{- end }}

{{/* What every pod has: the restricted Pod Security level, and its placement. Takes (list $ ON_GPU). */}}
{{- define "mcbm.podDefaults" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false # their variables would start with MCBM_ too
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (ternary $values.gpu $values (last .)) "nodeSelector" "tolerations" "runtimeClassName" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "mcbm.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list $ VARIABLE KEY OPTIONAL). */}}
{{- define "mcbm.fromSecret" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: {name: {{ (first .).Values.secretName | quote }}, key: {{ index . 2 }}, optional: {{ last . }}}
{{- end }}

{{/* The port of a URL. */}}
{{- define "mcbm.port" -}}
{{- $url := urlParse . -}}
{{- regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (eq $url.scheme "https" | ternary 443 80) -}}
{{- end }}
