# Up to ten Jitsi videobridges on one address. All listen on 10000/udp, and each has an outside port of its own:
# 10000 for jitsi-0, 10001 for jitsi-1. The Secret has the settings by which they reach your XMPP server.
#
#   kubectl create secret generic jitsi --from-literal=XMPP_SERVER=prosody --from-literal=JVB_AUTH_PASSWORD=PASSWORD
apiVersion: v1
kind: Service
metadata:
  name: jitsi
  annotations:
    lb-controller.dev/ports: 10000-10009->10000/udp
    lb-controller.dev/ports-per-pod: "1"
    lb-controller.dev/addresses: 192.0.2.232
spec:
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack
  selector: {app: jitsi}
  ports:
    - {name: media, port: 10000, protocol: UDP}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: jitsi
spec:
  serviceName: jitsi
  replicas: 3
  selector:
    matchLabels: {app: jitsi}
  template:
    metadata:
      labels: {app: jitsi}
    spec:
      containers:
        - name: jvb
          image: jitsi/jvb:stable
          envFrom: [{secretRef: {name: jitsi}}]
          command: [bash, -ec]
          args:
            - |
              export JVB_ADVERTISE_IPS="192.0.2.232#$((10000 + ${HOSTNAME##*-}))"
              exec /init
