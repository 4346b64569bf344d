# Three replicas of one pipeline. Set the image and the pipeline, then: kubectl apply -f kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: wasmweir
data:
  pipeline.toml: |
    name = "payments"
    envelope = "value-only"

    [kafka]
    bootstrap.servers = "${BOOTSTRAP}"
    group.id = "payments"
    group.instance.id = "${POD_NAME}"

    [source]
    type = "kafka"
    topics = ["payments"]

    [[step]]
    where = { "value.amount" = { gt = 1000 } }

    # [[step]]
    # map = "oci://registry.example.com/payments/redact:stable"

    [sink.large]
    type = "kafka"
    topic = "payments.large"

    [runtime]
    workers = 2 # without a CPU limit, the default is every core of the node

    [admin]
    listen = "0.0.0.0:9464"
---
# A StatefulSet's pods keep their names, so a rolling restart moves no partitions.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: wasmweir
spec:
  replicas: 3
  serviceName: wasmweir
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: wasmweir }
  template:
    metadata:
      labels: { app.kubernetes.io/name: wasmweir }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # At least `shutdown_timeout` plus three seconds.
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: wasmweir
          image: registry.example.com/wasmweir:0.1.0
          env:
            - { name: BOOTSTRAP, value: "kafka:9092" }
            - { name: WASMWEIR_LOG_FORMAT, value: json }
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: admin, containerPort: 9464 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 512Mi }
            # Covers `runtime.buffer`, and one instance of a module at its default `memory` for each worker.
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/wasmweir, readOnly: true }
            - { name: cache, mountPath: /var/cache/wasmweir }
            - { name: state, mountPath: /var/lib/wasmweir }
      volumes:
        - { name: config, configMap: { name: wasmweir } }
        - { name: cache, emptyDir: {} }
        - { name: state, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: wasmweir
  labels: { app.kubernetes.io/name: wasmweir }
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: wasmweir }
  ports:
    - { name: admin, port: 9464, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wasmweir
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: wasmweir }
