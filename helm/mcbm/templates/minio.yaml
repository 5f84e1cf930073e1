{{- if not .Values.s3.endpoint }}
{{- $it := list . "minio" }}
apiVersion: v1
kind: Service
metadata: {{- include "mcbm.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "mcbm.selector" $it | nindent 4 }}
  ports:
    - {name: s3, port: 9000, targetPort: s3}
---
# A StatefulSet's volume outlives the release, so uninstalling loses no model.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "mcbm.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ include "mcbm.name" . }}-minio
  selector:
    matchLabels: {{- include "mcbm.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mcbm.selector" $it | nindent 8 }}
    spec:
      {{- include "mcbm.podDefaults" (list . false) | nindent 6 }}
      serviceAccountName: {{ include "mcbm.name" . }}-unprivileged
      automountServiceAccountToken: false
      containers:
        - name: minio
          image: {{ .Values.minio.image | quote }}
          # Arguments only, as the program's name differs between MinIO and its forks.
          args: [server, /data, --address, ":9000", --certs-dir, /tmp/certs]
          env:
            {{- include "mcbm.fromSecret" (list . "MINIO_ROOT_USER" "s3-access-key" false) | nindent 12 }}
            {{- include "mcbm.fromSecret" (list . "MINIO_ROOT_PASSWORD" "s3-secret-key" false) | nindent 12 }}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: HOME, value: /tmp}
          {{- include "mcbm.containerSecurity" . | nindent 10 }}
          resources:
            requests: {cpu: {{ quote .Values.minio.cpu }}, memory: {{ .Values.minio.memory }}}
            limits: {memory: {{ .Values.minio.memory }}}
          ports:
            - {name: s3, containerPort: 9000}
          startupProbe: {httpGet: {path: /minio/health/live, port: s3}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /minio/health/cluster, port: s3}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /minio/health/live, port: s3}, periodSeconds: 20, timeoutSeconds: 10}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.minio.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.minio.size }}}
{{- end }}
