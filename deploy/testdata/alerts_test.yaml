# Unit tests of chart/files/alerts.yaml, for "promtool test rules".
rule_files: [../chart/files/alerts.yaml]
evaluation_interval: 15s
tests:
  - name: a Service that goes unanswered pages, once, and its neighbour does not
    interval: 15s
    input_series:
      - {series: 'lb_controller_service_unanswered{namespace="voip", service="sip", node="node-2"}', values: 1x60 stale}
      - {series: 'lb_controller_service_unanswered{namespace="voip", service="blip", node="node-2"}', values: 1 stale}
      - {series: 'lb_controller_service_degraded{namespace="voip", service="sip", reason="Unanswered"}', values: 1x60 stale}
    alert_rule_test:
      - {eval_time: 0s, alertname: LBControllerServiceUnanswered}
      - eval_time: 15s
        alertname: LBControllerServiceUnanswered
        exp_alerts:
          - exp_labels: {severity: critical, namespace: voip, service: sip, node: node-2}
            exp_annotations:
              summary: Connections keep arriving for a Service, and none is answered.
              description: They arrive at node-2. "lb-controller trace voip/sip --from CLIENT" finds the place.
      - {eval_time: 14m, alertname: LBControllerServiceDegraded}
      - {eval_time: 16m, alertname: LBControllerServiceUnanswered}

  - name: Degraded warns when it lasts, unless the Service is scaled to zero
    interval: 1m
    input_series:
      - {series: 'lb_controller_service_degraded{namespace="voip", service="sip", reason="PoolRemoved"}', values: 1x20}
      - {series: 'lb_controller_service_degraded{namespace="voip", service="idle", reason="NoEndpoints"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: LBControllerServiceDegraded}
      - eval_time: 11m
        alertname: LBControllerServiceDegraded
        exp_alerts:
          - exp_labels: {severity: warning, namespace: voip, service: sip, reason: PoolRemoved}
            exp_annotations:
              summary: A Service is Degraded.
              description: The reason is PoolRemoved. "lb-controller status voip/sip" gives the cure.

  - name: drops warn, unless they are strangers' or a burst
    interval: 30s
    input_series:
      - {series: 'lb_controller_service_dropped_packets_total{namespace="voip", service="sip", node="node-1", reason="no_route"}', values: 0+300x30}
      - {series: 'lb_controller_service_dropped_packets_total{namespace="voip", service="sip", node="node-1", reason="source_range"}', values: 0+9000x30}
      - {series: 'lb_controller_service_dropped_packets_total{namespace="voip", service="sip", node="node-2", reason="no_endpoint"}', values: 0 9000x30}
    alert_rule_test:
      - eval_time: 7m
        alertname: LBControllerPacketsDropped
        exp_alerts:
          - exp_labels: {severity: warning, namespace: voip, service: sip, node: node-1, reason: no_route}
            exp_annotations:
              summary: A node keeps dropping a Service's packets.
              description: The node node-1 drops those of voip/sip, with the reason no_route.

  - name: a healthy cluster is quiet
    interval: 1m
    input_series:
      - {series: 'lb_controller_leader{job="lb-controller-controller"}', values: 1x70}
      - {series: 'up{job="lb-controller-speaker", node="node-1"}', values: 1x70}
      - {series: 'lb_controller_services{verdict="Accept", reason="Ready"}', values: 9x70}
      - {series: 'lb_controller_services{verdict="Accept", reason="NoEndpoints"}', values: 1x70}
      - {series: lb_controller_config_invalid_objects, values: 0x70}
      - {series: 'lb_controller_pool_addresses_assigned{pool="lan", family="IPv4"}', values: 9x70}
      - {series: 'lb_controller_pool_addresses_available{pool="lan", family="IPv4"}', values: 1x70}
      - {series: 'lb_controller_controller_sync_errors_total{kind="Service"}', values: 0 1x69}
      - {series: 'lb_controller_speaker_sync_errors_total{node="node-1"}', values: 0 1x69}
      - {series: 'lb_controller_forward_resyncs_total{node="node-1", cause="tampered"}', values: 0 1x69}
      - {series: 'lb_controller_gossip_peers{node="node-1", state="Blocked"}', values: 0x70}
      - {series: 'lb_controller_layer2_conflicts_total{node="node-1"}', values: 0 1x69}
      - {series: 'lb_controller_bgp_session_up{node="node-1", peer="router"}', values: 1x70}
      - {series: 'lb_controller_bgp_session_downs_total{node="node-1", peer="router"}', values: 0 1x69}
      - {series: 'lb_controller_bfd_session_up{node="node-1", peer="router"}', values: 1x70}
    promql_expr_test:
      - {eval_time: 16m, expr: 'ALERTS{alertstate="firing"}'}
      - {eval_time: 65m, expr: ALERTS}

  - name: each alert about the installation fires on its fault
    interval: 1m
    input_series:
      - {series: 'lb_controller_leader{job="lb-controller-controller"}', values: 0x30}
      - {series: 'up{job="lb-controller-speaker", node="node-1"}', values: 0x30}
      - {series: 'lb_controller_services{verdict="Accept", reason="PoolExhausted"}', values: 1x30}
      - {series: lb_controller_config_invalid_objects, values: 1x30}
      - {series: 'lb_controller_pool_addresses_assigned{pool="lan", family="IPv4"}', values: 19x30}
      - {series: 'lb_controller_pool_addresses_available{pool="lan", family="IPv4"}', values: 1x30}
      - {series: 'lb_controller_controller_sync_errors_total{kind="Service"}', values: 0+1x30}
      - {series: 'lb_controller_speaker_sync_errors_total{node="node-2"}', values: 0+1x30}
      - {series: 'lb_controller_forward_resyncs_total{node="node-2", cause="tampered"}', values: 0+1x30}
      - {series: 'lb_controller_gossip_peers{node="node-2", state="Blocked"}', values: 1x30}
      - {series: 'lb_controller_layer2_conflicts_total{node="node-2"}', values: 0+1x30}
      - {series: 'lb_controller_bgp_session_up{node="node-2", peer="router"}', values: 0x30}
      - {series: 'lb_controller_bgp_session_downs_total{node="node-2", peer="router"}', values: 0+1x30}
      - {series: 'lb_controller_bgp_session_up{node="node-3", peer="router"}', values: 1x30}
      - {series: 'lb_controller_bfd_session_up{node="node-3", peer="router"}', values: 0x30}
    promql_expr_test:
      - eval_time: 25m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="LBControllerNoLeader"}', value: 1}
          - {labels: '{alertname="LBControllerSpeakerDown"}', value: 1}
          - {labels: '{alertname="LBControllerServicesNotReady"}', value: 1}
          - {labels: '{alertname="LBControllerInvalidConfiguration"}', value: 1}
          - {labels: '{alertname="LBControllerPoolNearlyFull"}', value: 1}
          - {labels: '{alertname="LBControllerSyncFailing"}', value: 1}
          - {labels: '{alertname="LBControllerRulesFailing"}', value: 1}
          - {labels: '{alertname="LBControllerRulesTampered"}', value: 1}
          - {labels: '{alertname="LBControllerGossipBlocked"}', value: 1}
          - {labels: '{alertname="LBControllerAddressConflict"}', value: 1}
          - {labels: '{alertname="LBControllerBGPSessionDown"}', value: 1}
          - {labels: '{alertname="LBControllerBGPSessionFlapping"}', value: 1}
          - {labels: '{alertname="LBControllerBFDSessionDown"}', value: 1}
