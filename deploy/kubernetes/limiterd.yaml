# Needs the Secret "limiterd", with the keys "secret" and "token", and an image that
# you have built and pushed. See docs/operations.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: limiterd-rules
data:
  rules.yaml: |
    rules:
      - name: vendor
        limits: [50/s, 100000/day]
---
# Pods must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: limiterd-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: limiterd}
  ports:
    - {name: peers, port: 7946}
    - {name: gossip, port: 7946, protocol: UDP}
---
apiVersion: v1
kind: Service
metadata:
  name: limiterd
spec:
  selector: {app.kubernetes.io/name: limiterd}
  ports:
    - {name: http, port: 8080}
    - {name: grpc, port: 8081}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: limiterd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: limiterd}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: limiterd
spec:
  replicas: 3
  serviceName: limiterd-peers
  # In order, the first pod would wait for the others, and they for it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: limiterd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: limiterd}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: limiterd}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: limiterd}
      containers:
        - name: limiterd
          image: limiterd
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --join=limiterd-peers
            - --expect=3
            - --rules=/rules
            - --secret-file=/secrets/secret
            - --token-file=/secrets/token
            - --log-format=json
          env:
            - name: LIMITERD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: LIMITERD_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # Kubernetes 1.35 and later copy this label from the pod's node.
            - name: LIMITERD_ZONE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
          ports:
            - {name: peers, containerPort: 7946}
            - {name: gossip, containerPort: 7946, protocol: UDP}
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          lifecycle:
            # Lets the Service stop sending calls before the APIs close.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: rules, mountPath: /rules, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: rules
          configMap: {name: limiterd-rules}
        - name: secrets
          secret: {secretName: limiterd, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
