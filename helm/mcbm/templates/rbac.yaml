{{- range list "orchestrator" "unprivileged" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "mcbm.metadata" (list $ .) | nindent 2 }}
automountServiceAccountToken: false
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "mcbm.metadata" (list . "orchestrator") | nindent 2 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "mcbm.metadata" (list . "orchestrator") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "mcbm.name" . }}-orchestrator}
subjects:
  - {kind: ServiceAccount, name: {{ include "mcbm.name" . }}-orchestrator, namespace: {{ .Release.Namespace | quote }}}
