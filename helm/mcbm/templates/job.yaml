apiVersion: v1
kind: ConfigMap
metadata: {{- include "mcbm.metadata" (list . "run") | nindent 2 }}
data:
  # The orchestrator fills in the name and the run's id.
  job.yaml: |
    apiVersion: batch/v1
    kind: Job
    metadata:
      namespace: {{ .Release.Namespace | quote }}
      labels: {{- include "mcbm.selector" (list . "run") | nindent 8 }}
    spec:
      backoffLimit: {{ .Values.run.backoffLimit }}
      ttlSecondsAfterFinished: {{ int .Values.run.ttlSecondsAfterFinished }}
      podReplacementPolicy: Failed # one process holds a run's spending cap, so two must never overlap
      podFailurePolicy: # a drained or pre-empted node is not the run's failure
        rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]
      template:
        metadata:
          labels: {{- include "mcbm.selector" (list . "run") | nindent 12 }}
        spec: {{- include "mcbm.pod" (list . "run" .Values.run) | nindent 10 }}
