{{- /* One pod, with nothing on disk: the fronts serve without it, and fill it again as conversations go on. */}}
{{- if .Values.valkey.enabled }}
{{- $selector := include "warmline.selector" (list . "valkey") }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}-valkey}
spec:
  replicas: 1
  strategy: {type: Recreate} {{- /* two at once would each get some of the fronts */}}
  selector:
    matchLabels: { {{- $selector -}} }
  template:
    metadata:
      labels: { {{- $selector }}, app.kubernetes.io/part-of: warmline}
    spec:
      automountServiceAccountToken: false
      {{- include "warmline.pod" (list . 999) | nindent 6 }}
      containers:
        - name: valkey
          image: {{ .Values.valkey.image | quote }}
          command: [valkey-server]
          args: [--save, "", --maxmemory, {{ .Values.valkey.maxMemory }}, --maxmemory-policy, allkeys-lru, --requirepass, $(VALKEY_PASSWORD)]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "warmline.secret" . }}, key: VALKEY_PASSWORD}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          resources: {{- toYaml .Values.valkey.resources | nindent 12 }}
          {{- include "warmline.unprivileged" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}-valkey}
spec:
  selector: { {{- $selector -}} }
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
{{- end }}
