{{- $monitoring := .Values.monitoring -}}
{{- $metadata := merge (include "lb.metadata" (list . "lb-controller") | fromYaml) (dict "labels" $monitoring.labels) -}}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "lb.metadata" (list . "lb-controller-metrics") | nindent 2 }}
spec:
  clusterIP: None
  # A pod that never becomes ready is the one to watch.
  publishNotReadyAddresses: true
  selector:
    {{- include "lb.labels" . | nindent 4 }}
  ports:
    - name: metrics
      port: 7958
      targetPort: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "lb.labels" . | nindent 6 }}
  endpoints:
    - port: metrics
      # The counters have the namespace and the name of the Service that they count.
      honorLabels: true
      relabelings:
        # The jobs are lb-controller-controller and lb-controller-speaker.
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: lb-controller-$1
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (dict "name" "lb-controller-dashboard" "labels" (dict "grafana_dashboard" "1")) $metadata | toYaml | nindent 2 }}
data:
  lb-controller.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
