apiVersion: v1
kind: Pod
metadata:
  {{- include "mcbm.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "mcbm.podDefaults" (list . false) | nindent 2 }}
  serviceAccountName: {{ include "mcbm.name" . }}-unprivileged
  automountServiceAccountToken: false
  restartPolicy: Never
  containers:
    - name: test
      {{- include "mcbm.image" (list . "orchestrator" "cpu") | nindent 6 }}
      {{- include "mcbm.containerSecurity" . | nindent 6 }}
      resources:
        requests: {cpu: 50m, memory: 128Mi}
        limits: {memory: 128Mi}
      env:
        {{- include "mcbm.fromSecret" (list . "MCBM_API_KEY" "api-key" false) | nindent 8 }}
        - {name: ORCHESTRATOR, value: "http://{{ include "mcbm.host" (list . "orchestrator") }}:8000"}
        - {name: INFERENCE, value: "http://{{ include "mcbm.host" (list . "inference") }}:8000"}
      command:
        - python3
        - -c
        - |
          import os, httpx

          # Retries, as a new pod's network policy can take a moment to apply.
          client = httpx.Client(timeout=30, transport=httpx.HTTPTransport(retries=5))
          key = {"Authorization": "Bearer " + os.environ["MCBM_API_KEY"]}
          orchestrator, inference = os.environ["ORCHESTRATOR"], os.environ["INFERENCE"]
          for url, headers, expected in [
              (orchestrator + "/v1/demand", {}, 200),
              (orchestrator + "/v1/runs", {}, 401),
              (orchestrator + "/v1/runs", key, 200),  # reads the store
              {{- if eq .Values.inference.runtime "torchserve" }}
              (inference + "/ping", {}, 200),
              {{- else }}
              (inference + "/v1/models", {}, 401),
              (inference + "/v1/models", key, 200),
              {{- end }}
          ]:
              reply = client.get(url, headers=headers)
              print(reply.status_code, url, "with the key" if headers else "without it")
              assert reply.status_code == expected, reply.text
