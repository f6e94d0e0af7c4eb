# A pool that is announced to the router.
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata: {name: routed}
spec: {addresses: [203.0.113.10-203.0.113.249, "2001:db8:3::10-2001:db8:3::ff"]}
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPPeer
metadata: {name: router}
spec: {peerAddress: 192.0.2.1, peerASN: 64512, myASN: 64513, dualStackAddressFamily: true}
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPAdvertisement
metadata: {name: routed}
spec: {ipAddressPools: [routed]}
