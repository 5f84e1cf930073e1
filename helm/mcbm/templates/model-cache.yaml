{{- if and .Values.modelCache.shared (not .Values.modelCache.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "mcbm.metadata" (list . "model-cache") | nindent 2 }}
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.modelCache.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.modelCache.size }}}
{{- end }}
