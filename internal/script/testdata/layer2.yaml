# A pool on the nodes' own link, announced by ARP and NDP.
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata: {name: lan}
spec: {addresses: [192.0.2.200-192.0.2.249, "2001:db8:1::200-2001:db8:1::2ff"]}
---
apiVersion: lb-controller.dev/v1beta1
kind: L2Advertisement
metadata: {name: lan}
spec: {ipAddressPools: [lan]}
