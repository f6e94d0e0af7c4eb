# A mail server on two pods. Both send from the address that SPF and reverse DNS name.
apiVersion: v1
kind: Service
metadata:
  name: mail
  annotations:
    lb-controller.dev/egress: "true"
    lb-controller.dev/addresses: 192.0.2.225
spec:
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack # The pods cannot call out in a family that the Service lacks.
  selector: {app: mail}
  ports:
    - {name: smtp, port: 25}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mail
spec:
  replicas: 2
  selector:
    matchLabels: {app: mail}
  template:
    metadata:
      labels: {app: mail}
    spec:
      containers:
        - name: mail
          image: debian:12-slim
          readinessProbe: {tcpSocket: {port: 25}}
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends postfix
              postconf myhostname=mail.example.org mydestination=example.org maillog_file=/dev/stdout
              exec postfix start-fg
