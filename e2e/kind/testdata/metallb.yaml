apiVersion: v1
kind: Namespace
metadata:
  name: metallb-system
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: inherited
  namespace: metallb-system
spec:
  addresses: [192.0.2.150/32]
  autoAssign: false
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata:
  name: inherited
  namespace: metallb-system
spec:
  ipAddressPools: [inherited]
---
apiVersion: v1
kind: Service
metadata:
  name: inherited
  annotations:
    metallb.io/address-pool: inherited
spec:
  type: LoadBalancer
  selector: {app: voip}
  ports:
    - {port: 80, targetPort: 8080}
