apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata:
  name: lan
  namespace: lb-system
spec:
  addresses: [192.0.2.96/27, "2001:db8:1::100/120"]
---
apiVersion: lb-controller.dev/v1beta1
kind: L2Advertisement
metadata:
  name: lan
  namespace: lb-system
spec:
  ipAddressPools: [lan]
