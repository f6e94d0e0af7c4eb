# The pools are small, so that they run out. The pool "spare" comes and goes.
{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: lan},
 spec: {addresses: [192.0.2.200-192.0.2.202, "2001:db8:1::200-2001:db8:1::201"]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: routed},
 spec: {addresses: [203.0.113.10-203.0.113.12, "2001:db8:3::10-2001:db8:3::11"]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: nodes}, spec: {nodeAddresses: {}}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: L2Advertisement, metadata: {name: lan}, spec: {ipAddressPools: [lan, spare]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: BGPAdvertisement, metadata: {name: routed}, spec: {ipAddressPools: [routed]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: BGPPeer, metadata: {name: router},
 spec: {peerAddress: 192.0.2.1, peerASN: 64512, myASN: 64513, dualStackAddressFamily: true}}
