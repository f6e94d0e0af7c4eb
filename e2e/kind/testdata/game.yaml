apiVersion: v1
kind: Service
metadata:
  name: game
  annotations:
    lb-controller.dev/ports: 7000-7099/udp
    lb-controller.dev/ports-per-pod: "10"
spec:
  type: LoadBalancer
  selector: {app: game}
  ports:
    - port: 8080
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: game
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: game
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: [game]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: game
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: game}
subjects:
  - {kind: ServiceAccount, name: game}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: game
spec:
  replicas: 3
  serviceName: game
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: game}
  template:
    metadata:
      labels: {app: game}
    spec:
      serviceAccountName: game
      initContainers:
        - name: address
          image: localhost/lb-controller:VERSION
          args: [status, game, -o, env, --wait, --pod, $(POD_NAME), --output-file, /shared/lb.env]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      containers:
        - name: echo
          image: localhost/echo:VERSION
          # Every pod listens on every slice, so only the forwarding can tell them apart.
          args: [-env, /shared/lb.env, tcp/8080, udp/7000-7029]
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          emptyDir: {}
