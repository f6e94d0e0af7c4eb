# TURN on two pods, announced by BGP.
#
# A peer's packets come from another address than the client's, so no hash can find the right pod.
# Each pod therefore owns a slice of the relay range: 49152-50151 for turn-0, 50152-51151 for turn-1.
# Both see their peers' addresses and send from the Service's.
#
#   kubectl create secret generic turn --from-literal=user=NAME:PASSWORD
apiVersion: v1
kind: Service
metadata:
  name: turn
  annotations:
    lb-controller.dev/ports: 49152-51151/udp
    lb-controller.dev/ports-per-pod: "1000"
    lb-controller.dev/addresses: 203.0.113.240
spec:
  type: LoadBalancer
  selector: {app: turn}
  ports:
    - {name: turn-udp, port: 3478, protocol: UDP}
    - {name: turn-tcp, port: 3478, protocol: TCP}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: turn
spec:
  serviceName: turn
  replicas: 2
  selector:
    matchLabels: {app: turn}
  template:
    metadata:
      labels: {app: turn}
    spec:
      containers:
        - name: turn
          image: debian:12-slim
          workingDir: /srv
          env:
            - name: SERVICE_IP
              value: 203.0.113.240
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: TURN_USER
              valueFrom: {secretKeyRef: {name: turn, key: user}}
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends coturn
              first=$((49152 + 1000 * ${HOSTNAME##*-}))
              exec turnserver -n --no-cli --no-tls --no-dtls --log-file stdout --pidfile turn.pid --db turn.db \
                --listening-ip $POD_IP --relay-ip $POD_IP --external-ip $SERVICE_IP/$POD_IP \
                --min-port $first --max-port $((first + 999)) \
                --lt-cred-mech --realm example.org --user "$TURN_USER" \
                --denied-peer-ip 10.0.0.0-10.255.255.255 --denied-peer-ip 169.254.0.0-169.254.255.255 \
                --denied-peer-ip 172.16.0.0-172.31.255.255 --denied-peer-ip 192.168.0.0-192.168.255.255
