{{- if .Values.ingress.enabled }}
{{- $host := required "Set ingress.host, or turn ingress.enabled off." .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "mcbm.metadata" (list . "api") | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls: [{hosts: [{{ quote $host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths: # the orchestrator's /metrics and /v1/demand need no key, so they stay inside
          {{- range $path, $component := dict "/" "inference" "/v1/runs" "orchestrator" "/v1/store" "orchestrator" }}
          - path: {{ $path }}
            pathType: Prefix
            backend:
              service: {name: {{ include "mcbm.name" $ }}-{{ $component }}, port: {name: http}}
          {{- end }}
{{- end }}
