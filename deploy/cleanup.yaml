# Generated from deploy/chart by "make generate". Do not edit.
# Applied over install.yaml, it stops the speakers and removes their rules from every node.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "lb-controller-speaker"
  namespace: "lb-system"
  labels:
    app.kubernetes.io/name: lb-controller
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lb-controller
      app.kubernetes.io/component: speaker
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # No surge: a node has room for one speaker.
      maxUnavailable: 100%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: speaker
        app.kubernetes.io/name: lb-controller
    spec:
      hostNetwork: true
      serviceAccountName: lb-controller-speaker
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      volumes:
        - name: bpffs
          hostPath:
            path: "/sys/fs/bpf"
      automountServiceAccountToken: false
      # The pod is Ready only once the init container has cleaned the node.
      initContainers:
        - name: cleanup
          image: "localhost/lb-controller:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [cleanup]
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW, BPF]
          # Not under /sys, where the runtime's AppArmor profile forbids writing.
          volumeMounts:
            - name: bpffs
              mountPath: /run/lb-controller/bpffs
          terminationMessagePolicy: FallbackToLogsOnError
      containers:
        - name: wait
          image: "localhost/lb-controller:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [cleanup, --wait]
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW, BPF]
          # Not under /sys, where the runtime's AppArmor profile forbids writing.
          volumeMounts:
            - name: bpffs
              mountPath: /run/lb-controller/bpffs
