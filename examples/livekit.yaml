# LiveKit on three pods and one address. Each pod has 1,000 UDP ports and one TCP port of its own:
# 50000-50999 and 7881 for livekit-0, 51000-51999 and 7882 for livekit-1. Any pod takes the signalling on 7880.
# The pods find each other through a Redis of yours.
#
#   kubectl create secret generic livekit --from-literal=LIVEKIT_KEYS='KEY: SECRET' --from-literal=REDIS_HOST=redis:6379
apiVersion: v1
kind: Service
metadata:
  name: livekit
  annotations:
    lb-controller.dev/ports: 50000-52999/udp, 7881-7883/tcp
    lb-controller.dev/ports-per-pod: 1000/udp, 1/tcp
    lb-controller.dev/addresses: 192.0.2.231
spec:
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack
  selector: {app: livekit}
  ports:
    - {name: signalling, port: 7880}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: livekit
spec:
  serviceName: livekit
  replicas: 3
  selector:
    matchLabels: {app: livekit}
  template:
    metadata:
      labels: {app: livekit}
    spec:
      enableServiceLinks: false # LiveKit would take LIVEKIT_PORT for a setting.
      containers:
        - name: livekit
          image: livekit/livekit-server
          envFrom: [{secretRef: {name: livekit}}]
          command: [sh, -ec]
          args:
            - |
              ordinal=${HOSTNAME##*-}
              first=$((50000 + 1000 * ordinal))
              exec /livekit-server --node-ip 192.0.2.231 --config-body "
              port: 7880
              rtc: {tcp_port: $((7881 + ordinal)), port_range_start: $first, port_range_end: $((first + 999)), use_external_ip: false}"
