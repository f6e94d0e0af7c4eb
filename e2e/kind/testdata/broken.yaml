# No pod listens on this port.
apiVersion: v1
kind: Service
metadata:
  name: deaf
  annotations: {lb-controller.dev/forwarding: direct}
spec:
  type: LoadBalancer
  selector: {app: voip}
  ports: [{port: 1234}]
---
# The outside host is not among its clients.
apiVersion: v1
kind: Service
metadata:
  name: closed
  annotations: {lb-controller.dev/forwarding: nat}
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [203.0.113.0/24]
  selector: {app: voip}
  ports: [{port: 8080}]
