# The service. All its state is in Kafka, so its pods need no names or volumes of their own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gridmedian
spec:
  replicas: 2  # an owner and a standby
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: gridmedian}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gridmedian}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: gridmedian}
      containers:
        - name: run
          image: gridmedian
          args: [run, --metrics-host=0.0.0.0]
          env:
            - {name: GRIDMEDIAN_CONFIG, value: /etc/gridmedian/gridmedian.toml}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # 600M + 1.5 * max_memory * shards. A standby asks for as much, since it may take over at any moment.
          resources:
            requests: {cpu: "1", memory: 2100M}
            limits: {memory: 2100M}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/gridmedian, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/gridmedian, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: gridmedian}
        - name: secrets
          secret: {secretName: gridmedian, defaultMode: 0440}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gridmedian
spec:
  maxUnavailable: 1
  # Pods that are not ready, as in an outage of Kafka, must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: gridmedian}
---
# An address per replica, ready or not, for Prometheus to scrape.
apiVersion: v1
kind: Service
metadata:
  name: gridmedian
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: gridmedian}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
