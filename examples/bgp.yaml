# Addresses that the nodes announce to a router by BGP.
# A Service gets one only by naming the pool or one of its addresses.
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata:
  name: routed
  namespace: lb-system
spec:
  autoAssign: false
  addresses:
    - 203.0.113.10-203.0.113.249
    - 2001:db8:3::10-2001:db8:3::ff
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPPeer
metadata:
  name: router
  namespace: lb-system
spec:
  peerAddress: 192.0.2.1
  peerASN: 64512
  myASN: 64513
  dualStackAddressFamily: true # IPv6 routes on this session too
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPAdvertisement
metadata:
  name: routed
  namespace: lb-system
spec:
  ipAddressPools: [routed]
