apiVersion: v1
kind: Service
metadata:
  name: direct
  annotations:
    lb-controller.dev/ports: 9000-9009/udp
    lb-controller.dev/forwarding: direct
    lb-controller.dev/affinity: flow
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  selector: {app: voip}
  ports:
    - port: 9000
