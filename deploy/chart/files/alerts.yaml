# A Prometheus rule file. The job and node labels are those that the chart's ServiceMonitor gives.
groups:
  - name: lb-controller
    rules:
      - alert: LBControllerNoLeader
        expr: absent(lb_controller_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No controller leads.
          description: Traffic flows, but no Service gets an address or a change. See whether the controller's pods run and reach the API server.
      - alert: LBControllerSpeakerDown
        expr: up{job="lb-controller-speaker"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A speaker does not answer.
          description: The node {{ $labels.node }} announces nothing, and its rules no longer follow the pods. Look at its speaker's pod.
      - alert: LBControllerServicesNotReady
        # A Service that is scaled to zero is its owner's business.
        expr: sum by (reason) (lb_controller_services{reason!~"Ready|NoEndpoints"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some Services are not Ready.
          description: '{{ $value }} Services have the reason {{ $labels.reason }}. "lb-controller status" names them, and gives the cure.'
      - alert: LBControllerServiceUnanswered
        # The speakers have judged it together, so this fires with no controller too.
        expr: max by (namespace, service, node) (lb_controller_service_unanswered) > 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: Connections keep arriving for a Service, and none is answered.
          description: 'They arrive at {{ $labels.node }}. "lb-controller trace {{ $labels.namespace }}/{{ $labels.service }} --from CLIENT" finds the place.'
      - alert: LBControllerServiceDegraded
        expr: max by (namespace, service, reason) (lb_controller_service_degraded{reason!~"Unanswered|NoEndpoints"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A Service is Degraded.
          description: 'The reason is {{ $labels.reason }}. "lb-controller status {{ $labels.namespace }}/{{ $labels.service }}" gives the cure.'
      - alert: LBControllerPacketsDropped
        # Strangers and scanners cause the reasons that are left out.
        expr: >-
          sum by (namespace, service, node, reason)
          (rate(lb_controller_service_dropped_packets_total{reason!~"source_range|unknown_connection|too_big|hop_limit"}[2m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node keeps dropping a Service's packets.
          description: The node {{ $labels.node }} drops those of {{ $labels.namespace }}/{{ $labels.service }}, with the reason {{ $labels.reason }}.
      - alert: LBControllerInvalidConfiguration
        expr: max(lb_controller_config_invalid_objects) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pool, peer or advertisement is not accepted.
          description: Its last good version serves only until the pods restart. "lb-controller status" says which it is, and why.
      - alert: LBControllerPoolNearlyFull
        expr: >-
          max by (pool, family) (lb_controller_pool_addresses_assigned
          / (lb_controller_pool_addresses_assigned + lb_controller_pool_addresses_available)) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A pool is nearly full.
          description: The pool {{ $labels.pool }} has handed out {{ $value | humanizePercentage }} of its {{ $labels.family }} addresses. Widening it moves no Service.
      - alert: LBControllerSyncFailing
        expr: sum by (kind) (rate(lb_controller_controller_sync_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller's writes or cloud calls keep failing.
          description: The errors are of the kind {{ $labels.kind }}. The Services' conditions and the leader's log have them.
      - alert: LBControllerRulesFailing
        expr: rate(lb_controller_speaker_sync_errors_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A node cannot put its rules in place.
          description: '"kubectl get speakers -A" shows the fault of {{ $labels.node }}.'
      - alert: LBControllerRulesTampered
        expr: increase(lb_controller_forward_resyncs_total{cause="tampered"}[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: Another program keeps changing our nftables tables.
          description: Each time, {{ $labels.node }} drops packets until they are restored. Look for a firewall service that flushes the whole ruleset.
      - alert: LBControllerGossipBlocked
        expr: lb_controller_gossip_peers{state="Blocked"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Speakers cannot hear each other.
          description: The node {{ $labels.node }} may announce an address that another does too. Allow UDP and TCP port 7956 between the nodes.
      - alert: LBControllerAddressConflict
        expr: rate(lb_controller_layer2_conflicts_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Another host claims an address of ours.
          description: The Speaker {{ $labels.node }} names the address and the other host's MAC address.
      - alert: LBControllerBGPSessionDown
        expr: lb_controller_bgp_session_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A BGP session is down.
          description: The status of the BGPPeer {{ $labels.peer }} has the last error of {{ $labels.node }}.
      - alert: LBControllerBGPSessionFlapping
        expr: increase(lb_controller_bgp_session_downs_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: A BGP session keeps dropping.
          description: Check the link from {{ $labels.node }} to {{ $labels.peer }}, and whether the BFD timers are too short for a busy node.
      - alert: LBControllerBFDSessionDown
        expr: lb_controller_bfd_session_up == 0 and lb_controller_bgp_session_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: BFD is down on a BGP session that is up.
          description: If {{ $labels.node }} dies, {{ $labels.peer }} notices only after the hold time. Turn BFD on at the router, or drop the bfdProfile.
