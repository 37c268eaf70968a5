# The HTTP API and the live page. They have no authentication, so nothing here opens them outside the cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gridmedian-serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: gridmedian-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gridmedian-serve}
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
            matchLabels: {app.kubernetes.io/name: gridmedian-serve}
      containers:
        - name: serve
          image: gridmedian
          args: [serve, --host=0.0.0.0]
          env:
            - {name: GRIDMEDIAN_CONFIG, value: /etc/gridmedian/gridmedian.toml}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          # It holds results and no models, so max_memory does not bear on it.
          resources:
            requests: {cpu: 250m, memory: 1000M}
            limits: {memory: 1000M}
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
  name: gridmedian-serve
spec:
  maxUnavailable: 1
  # Pods that are not ready, as in an outage of Kafka, must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: gridmedian-serve}
---
apiVersion: v1
kind: Service
metadata:
  name: gridmedian-serve
spec:
  selector: {app.kubernetes.io/name: gridmedian-serve}
  ports:
    - {name: http, port: 8080, targetPort: http}
