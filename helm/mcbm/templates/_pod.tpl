{{/* The environment of `mcbm service COMPONENT`. Takes (list $ COMPONENT). */}}
{{- define "mcbm.env" -}}
{{- $extra := (first .).Values.extraEnv }}{{ $replaced := list }}{{ $env := list -}}
{{- range $extra }}{{ $replaced = append $replaced .name }}{{ end -}}
{{- /* The API server refuses a name that is given twice. */ -}}
{{- range include "mcbm.ownEnv" . | fromYamlArray }}
  {{- if not (has .name $replaced) }}{{ $env = append $env . }}{{ end }}
{{- end -}}
{{ concat $env ($extra | default list) | toYaml }}
{{- end }}

{{- define "mcbm.ownEnv" -}}
{{- $root := first . }}{{ $component := last . }}{{ $values := $root.Values -}}
{{- $env := dict
  "MCBM_HOST" "0.0.0.0"
  "MCBM_S3_ENDPOINT" ($values.s3.endpoint | default (printf "http://%s:9000" (include "mcbm.host" (list $root "minio"))))
  "MCBM_S3_BUCKET" $values.s3.bucket
  "MCBM_S3_REGION" $values.s3.region
-}}
{{- if ne $component "inference" }}
  {{- $_ := set $env "MCBM_IMAGE_TEXT_MODELS" (join "," $values.hub.imageTextModels) }}
  {{- $_ := set $env "MCBM_PART_MODELS" (join "," $values.hub.partModels) }}
  {{- $_ := set $env "MCBM_TEXT_MODELS" (join "," $values.hub.textModels) }}
  {{- $_ := set $env "MCBM_LLM_URL" $values.llm.url }}
{{- end }}
{{- with get $values.stages $component }}
  {{- $_ := set $env "MCBM_CONCURRENCY" (int .concurrency) }}
  {{- $_ := set $env "MCBM_DRAIN_SECONDS" (int $values.drainSeconds) }}
{{- end }}
{{- if has $component (list "orchestrator" "run") }}
  {{- range $stage, $_ := $values.stages }}
    {{- $_ := set $env (printf "MCBM_%s_ADDRESS" ($stage | upper | replace "-" "_")) (printf "dns:///%s:50051" (include "mcbm.host" (list $root $stage))) }}
  {{- end }}
  {{- $_ := set $env "MCBM_DATA_BUCKETS" (join "," $values.s3.dataBuckets) }}
  {{- $_ := set $env "MCBM_CLASSIFIERS" (join "," $values.hub.classifiers) }}
{{- end }}
{{- if eq $component "orchestrator" }}
  {{- $_ := set $env "MCBM_JOB_TEMPLATE" "/etc/mcbm/job.yaml" }}
  {{- $_ := set $env "MCBM_MAX_RUNS" (int $values.orchestrator.maxRuns) }}
{{- end -}}
{{ include "mcbm.fromSecret" (list $root "MCBM_API_KEY" "api-key" false) }}
{{ include "mcbm.fromSecret" (list $root "MCBM_S3_ACCESS_KEY" "s3-access-key" false) }}
{{ include "mcbm.fromSecret" (list $root "MCBM_S3_SECRET_KEY" "s3-secret-key" false) }}
{{- if contains $component (include "mcbm.llmUsers" .) }}
{{ include "mcbm.fromSecret" (list $root "MCBM_LLM_API_KEY" "llm-api-key" true) }}
  {{- $_ := set $env "MCBM_LLM_CONCURRENCY" (int $values.llm.concurrency) }}
  {{- $_ := set $env "MCBM_LLM_TASKS" (include "mcbm.llmTasks" $root) }}
{{- end }}
{{- if contains $component (include "mcbm.hubUsers" .) }}
{{ include "mcbm.fromSecret" (list $root "HF_TOKEN" "hf-token" true) }}
  {{- $_ := set $env "HF_ENDPOINT" $values.hub.endpoint }}
{{- end }}
- name: OMP_NUM_THREADS # torch would size its thread pool to the node
  valueFrom:
    resourceFieldRef: {resource: requests.cpu, divisor: "1"}
{{- range $name, $value := $env }}
{{- with $value }}
- {name: {{ $name }}, value: {{ quote . }}}
{{- end }}
{{- end }}
{{- end }}

{{/* The pod spec of a service, or of a run's Job. Takes (list $ COMPONENT ITS_VALUES). */}}
{{- define "mcbm.pod" -}}
{{- $root := first . }}{{ $component := index . 1 }}{{ $own := last . }}{{ $values := $root.Values -}}
{{- $name := include "mcbm.name" $root -}}
{{- $gpu := and $values.gpu.enabled ($own.gpu | default false) -}}
{{- $stage := hasKey $values.stages $component -}}
{{- $orchestrator := eq $component "orchestrator" -}}
{{- $run := eq $component "run" -}}
{{- $torchserve := eq ($own.runtime | default "") "torchserve" -}}
{{- $image := ternary "orchestrator" (ternary "torchserve" $component $torchserve) $run -}}
{{- $alive := ternary "/ping" "/healthz" $torchserve -}}
{{ include "mcbm.podDefaults" (list $root $gpu) }}
serviceAccountName: {{ $name }}-{{ ternary "orchestrator" "unprivileged" $orchestrator }}
automountServiceAccountToken: {{ $orchestrator }}
terminationGracePeriodSeconds: {{ ternary (add $values.drainSeconds 15) 45 $stage }}
{{- if $run }}
restartPolicy: Never
{{- else }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "mcbm.selector" (list $root $component) | nindent 8 }}
{{- end }}
containers:
  - name: {{ $component }}
    {{- include "mcbm.image" (list $root $image (ternary "cuda" "cpu" $gpu)) | nindent 4 }}
    command: {{ ternary (list "start-torchserve") (list "mcbm" "service" $component) $torchserve | toJson }}
    env: {{- include "mcbm.env" (list $root $component) | nindent 6 }}
    {{- include "mcbm.containerSecurity" . | nindent 4 }}
    resources:
      requests: {cpu: {{ quote $own.cpu }}, memory: {{ $own.memory }}}
      limits:
        memory: {{ $own.memory }}
        {{- if $gpu }}
        {{ $values.gpu.resource }}: 1
        {{- end }}
    terminationMessagePolicy: FallbackToLogsOnError
    {{- if not $run }}
    ports:
      - {name: http, containerPort: 8000}
      {{- if not (or $orchestrator $torchserve) }}
      - {name: grpc, containerPort: 50051}
      {{- end }}
    startupProbe: {httpGet: {path: {{ $alive }}, port: http}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 150}
    readinessProbe: {httpGet: {path: {{ ternary "/ping" "/readyz" $torchserve }}, port: http}, periodSeconds: 5, timeoutSeconds: 5}
    livenessProbe: {httpGet: {path: {{ $alive }}, port: http}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
    {{- if not $stage }}
    lifecycle:
      preStop: {sleep: {seconds: 5}} # requests keep coming until every node has dropped the endpoint
    {{- end }}
    {{- end }}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
      - {name: cache, mountPath: /cache}
      {{- if $orchestrator }}
      - {name: job, mountPath: /etc/mcbm, readOnly: true}
      {{- end }}
volumes:
  - {name: tmp, emptyDir: {}}
  - name: cache
    {{- if and (contains $component (include "mcbm.hubUsers" .)) (or $values.modelCache.shared $values.modelCache.existingClaim) }}
    persistentVolumeClaim: {claimName: {{ $values.modelCache.existingClaim | default (print $name "-model-cache") | quote }}}
    {{- else }}
    emptyDir: {}
    {{- end }}
  {{- if $orchestrator }}
  - {name: job, configMap: {name: {{ $name }}-run}}
  {{- end }}
{{- end }}
