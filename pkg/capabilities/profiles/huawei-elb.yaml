huawei-elb:
  title: Huawei Cloud dedicated Elastic Load Balancer
  protocols:
    value: [TCP, UDP]
    source: &listener https://github.com/huaweicloud/terraform-provider-huaweicloud/blob/master/docs/resources/elb_listener.md
  mixedProtocols: {value: true, source: *listener, inferred: true}
  samePort: {value: twoListeners, unverified: true}
  ranges: {value: oneListener, source: *listener, note: A listener can hold up to 10 ranges. A verdict counts one for each.}
  allPorts: {value: true, source: *listener, inferred: true, note: As the widest range.}
  wholeAddress: {value: [], source: *listener, note: Only gateway balancers have IP listeners.}
  maxListeners:
    value: 50
    source: &quotas https://support.huaweicloud.com/intl/es-us/eu-west-0-usermanual-elb/elb_pro_0019.html
  maxParts: {value: 2, source: *quotas, inferred: true, note: "An account has 100 listeners by default, shared by all Services."}
  sharedAddress:
    value: false
    source: &balancer https://github.com/huaweicloud/terraform-provider-huaweicloud/blob/master/docs/resources/elb_loadbalancer.md
    inferred: true
  passthrough:
    value: false
    source: &pool https://github.com/huaweicloud/terraform-provider-huaweicloud/blob/master/docs/resources/elb_pool.md
    note: A range keeps its port numbers.
  duplicateTargetPorts: {value: true, source: *pool, inferred: true, note: Each port has its own node port.}
  reservedPorts: {value: [], source: *listener, inferred: true}
  families: {value: [IPv4, DualStack], source: *balancer}
  sourceRanges: {value: true, source: *listener, note: By IP groups.}
  affinity: {value: true, source: *pool}
  staticAddress: {value: true, source: *balancer}
  internal: {value: optional, source: *balancer}
  tlsAnnotations:
    value: [kubernetes.io/elb.default-tls-container-ref]
    source: https://github.com/kubernetes-sigs/cloud-provider-huaweicloud/blob/master/docs/usage-guide.md
