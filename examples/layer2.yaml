# Addresses on the nodes' own LAN, announced by ARP and NDP.
# Put free addresses of your LAN here, outside the DHCP range.
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata:
  name: lan
  namespace: lb-system
spec:
  addresses:
    - 192.0.2.200-192.0.2.249
    - 2001:db8:1::200-2001:db8:1::2ff
---
apiVersion: lb-controller.dev/v1beta1
kind: L2Advertisement
metadata:
  name: lan
  namespace: lb-system
spec:
  ipAddressPools: [lan]
