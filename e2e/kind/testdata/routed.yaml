apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata:
  name: routed
  namespace: lb-system
spec:
  addresses: [198.51.100.16/28, "2001:db8:2::10/124"]
  autoAssign: false
---
apiVersion: v1
kind: Service
metadata:
  name: routed
  annotations:
    lb-controller.dev/pool: routed
    lb-controller.dev/ports: 16384-32767/udp
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  externalTrafficPolicy: Local
  selector: {app: voip}
  ports:
    - {name: sip-tcp, port: 5060, protocol: TCP}
    - {name: sip-udp, port: 5060, protocol: UDP}
