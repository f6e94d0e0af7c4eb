# A web server on a second network. The nodes' default route is on eth0, and some of them have eth1 in a DMZ.
# Replies leave by the DMZ's router, also those of a pod whose node has no eth1.
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata:
  name: dmz
  namespace: lb-system
spec:
  autoAssign: false
  addresses:
    - 172.20.0.200-172.20.0.249
    - 2001:db8:4::200-2001:db8:4::2ff
  gateways: [172.20.0.1, "2001:db8:4::1"]
---
apiVersion: lb-controller.dev/v1beta1
kind: L2Advertisement
metadata:
  name: dmz
  namespace: lb-system
spec:
  ipAddressPools: [dmz]
  interfaces: [eth1]
---
apiVersion: v1
kind: Service
metadata:
  name: shop
  annotations:
    lb-controller.dev/pool: dmz
spec:
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack
  selector: {app: shop}
  ports:
    - {name: http, port: 80}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: shop
          image: debian:12-slim
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends nginx-light
              exec nginx -g 'daemon off;'
