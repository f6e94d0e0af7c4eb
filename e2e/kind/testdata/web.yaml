apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata:
  name: nodes
  namespace: lb-system
spec:
  nodeAddresses: {type: InternalIP}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    lb-controller.dev/pool: nodes
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  selector: {app: voip}
  ports:
    - {port: 80, targetPort: 8080}
