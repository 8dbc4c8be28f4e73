apiVersion: apps/v1
kind: Deployment
metadata: {name: warmline-front}
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-front}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: warmline-front}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 630 # the pause below, and timeouts.drain
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: warmline-front}
      containers:
        - name: warmline
          image: warmline
          envFrom:
            - secretRef: {name: warmline}
          ports:
            - {name: api, containerPort: 8080}
            - {name: admin, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: "/readyz?any=true", port: admin}
            periodSeconds: 2
          # A draining front refuses new requests, so the Service must have dropped it first.
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/warmline}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: warmline-front}
        - name: data
          emptyDir: {sizeLimit: 8Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: warmline-front}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: warmline-front}
---
apiVersion: v1
kind: Service
metadata: {name: warmline}
spec:
  selector: {app.kubernetes.io/name: warmline-front}
  ports:
    - {name: api, port: 8080, targetPort: api}
---
apiVersion: v1
kind: Service
metadata: {name: warmline-front-metrics}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: warmline-front}
  ports:
    - {name: admin, port: 9464, targetPort: admin}
