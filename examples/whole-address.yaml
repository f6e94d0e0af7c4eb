# A whole address for one pod: every port, and ICMP and the other IP protocols too.
# Kubernetes wants one entry in spec.ports all the same.
#
#   iperf3 --client ADDRESS --port 5201
apiVersion: v1
kind: Service
metadata:
  name: whole
  annotations:
    lb-controller.dev/ports: all
    lb-controller.dev/pool: routed
spec:
  type: LoadBalancer
  selector: {app: whole}
  ports:
    - {name: iperf, port: 5201}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: whole
spec:
  replicas: 1
  selector:
    matchLabels: {app: whole}
  template:
    metadata:
      labels: {app: whole}
    spec:
      containers:
        - name: whole
          image: debian:12-slim
          workingDir: /srv
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends iperf3
              exec iperf3 --server
