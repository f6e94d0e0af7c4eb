# Two PBX pods on a carrier's SIP trunk, announced by BGP. The carrier takes calls from one address only.
#
# A pod turns ready once the carrier has answered it, which it can ask before it is ready. The source ranges
# let only the carrier call in, and do not hinder calls out. Here SIPp places the first call and answers the rest.
apiVersion: v1
kind: Service
metadata:
  name: sip-trunk
  annotations:
    lb-controller.dev/egress: "true"
    lb-controller.dev/ports: 16384-18383/udp
    lb-controller.dev/ports-per-pod: "1000"
    lb-controller.dev/addresses: 203.0.113.241
spec:
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack
  loadBalancerSourceRanges: [198.51.100.0/24]
  selector: {app: sip-trunk}
  ports:
    - {name: sip, port: 5060, protocol: UDP}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sip-trunk
spec:
  serviceName: sip-trunk
  replicas: 2
  selector:
    matchLabels: {app: sip-trunk}
  template:
    metadata:
      labels: {app: sip-trunk}
    spec:
      containers:
        - name: pbx
          image: debian:12-slim
          workingDir: /srv
          env:
            - name: CARRIER
              value: 198.51.100.120:5060
            - name: SERVICE_IP
              value: 203.0.113.241
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          readinessProbe: {exec: {command: [test, -e, /srv/trunk-is-up]}}
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends sip-tester
              media=$((16384 + 1000 * ${HOSTNAME##*-}))
              sipp -sd uac | sed -e "s/\[media_ip\]\|\[local_ip\]/$SERVICE_IP/" >call.xml
              sipp -sd uas | sed -e "s/\[media_ip\]\|\[local_ip\]/$SERVICE_IP/" >answer.xml
              sipp $CARRIER -sf call.xml -nostdin -m 1 -i $POD_IP -p 5070 -mi $POD_IP -mp $media
              touch trunk-is-up
              exec sipp -sf answer.xml -nostdin -rtp_echo -i $POD_IP -p 5060 -mi $POD_IP -mp $media
