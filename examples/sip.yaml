# SIP on UDP and TCP, with the whole RTP range, on one address.
#
# The server must put the Service's address in its SDP: external_media_address in Asterisk,
# ext-rtp-ip in FreeSWITCH. Here SIPp answers every call and echoes its audio.
apiVersion: v1
kind: Service
metadata:
  name: sip
  annotations:
    lb-controller.dev/ports: 16384-32767/udp
    lb-controller.dev/addresses: 192.0.2.240
spec:
  type: LoadBalancer
  selector: {app: sip}
  ports:
    - {name: sip-udp, port: 5060, protocol: UDP}
    - {name: sip-tcp, port: 5060, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sip
spec:
  replicas: 1
  selector:
    matchLabels: {app: sip}
  template:
    metadata:
      labels: {app: sip}
    spec:
      containers:
        - name: sip
          image: debian:12-slim
          workingDir: /srv
          env:
            - name: SERVICE_IP
              value: 192.0.2.240
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends sip-tester
              sipp -sd uas | sed -e "s/\[media_ip\]\|\[local_ip\]/$SERVICE_IP/" >answer.xml
              sipp -sf answer.xml -nostdin -rtp_echo -i $POD_IP -p 5060 -t t1 -mi $POD_IP -mp 20010 &
              exec sipp -sf answer.xml -nostdin -rtp_echo -i $POD_IP -p 5060 -t u1 -mi $POD_IP -mp 20000
