# This runs two replicas. For each stream, one holds the lease and the other is a standby.
# Before you apply it, set the image to your own and create the secret:
#   kubectl create secret generic tidemark --from-file=mongodb_url --from-file=postgres_url
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidemark
data:
  tidemark.yaml: |
    name: shop
    source:
      mongodb:
        url: {file: /run/secrets/tidemark/mongodb_url}
        database: shop
    http: 0.0.0.0:9464
    sinks:
      readmodel:
        postgres:
          url: {file: /run/secrets/tidemark/postgres_url}
          tables:
            orders: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidemark
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: tidemark}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tidemark}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tidemark}
      containers:
        - name: tidemark
          image: tidemark
          imagePullPolicy: IfNotPresent
          args: [run, --stay, --log-format, json]
          ports:
            - {name: http, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tidemark, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/tidemark, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: tidemark}
        - name: secrets
          secret: {secretName: tidemark, defaultMode: 0440}
        - name: tmp # Verifying or rebuilding a Kafka sink writes a temporary index here.
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidemark
spec:
  maxUnavailable: 1
  # After a halt no replica is ready, and by default none could then be evicted, so a node's drain would wait for ever.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: tidemark}
---
apiVersion: v1
kind: Service
metadata:
  name: tidemark
  labels: {app.kubernetes.io/name: tidemark}
spec:
  clusterIP: None # Each replica has its own metrics, so Prometheus must scrape each one.
  publishNotReadyAddresses: true # This keeps the status page reachable during an outage.
  selector: {app.kubernetes.io/name: tidemark}
  ports:
    - {name: http, port: 9464, targetPort: http}
