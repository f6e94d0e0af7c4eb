{{- $speaker := .Values.speaker -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "lb.metadata" (list . "lb-controller-speaker") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "lb.selector" "speaker" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # No surge: a node has room for one speaker.
      maxUnavailable: {{ ternary "100%" $speaker.maxUnavailable $speaker.cleanup }}
  template:
    metadata:
      {{- include "lb.podMetadata" (list . "speaker") | nindent 6 }}
    spec:
      hostNetwork: true
      serviceAccountName: lb-controller-speaker
      terminationGracePeriodSeconds: 10
      {{- include "lb.scheduling" (list . "speaker") | nindent 6 }}
      {{- include "lb.nodeVolumes" . | nindent 6 }}
      {{- if $speaker.cleanup }}
      automountServiceAccountToken: false
      # The pod is Ready only once the init container has cleaned the node.
      initContainers:
        - name: cleanup
          {{- include "lb.image" (list . "lb-controller") | nindent 10 }}
          args: [cleanup]
          {{- include "lb.nodeSecurity" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
      containers:
        - name: wait
          {{- include "lb.image" (list . "lb-controller") | nindent 10 }}
          args: [cleanup, --wait]
          {{- include "lb.nodeSecurity" . | nindent 10 }}
      {{- else }}
      containers:
        - name: speaker
          {{- include "lb.image" (list . "lb-controller") | nindent 10 }}
          args:
            - speaker
            - --node-name=$(NODE_NAME)
            - --metrics-address=:{{ $speaker.metricsPort }}
            {{- include "lb.daemonArgs" . | nindent 12 }}
            {{- range $speaker.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            {{- include "lb.namespaceVariable" . | nindent 12 }}
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: {{ $speaker.metricsPort }}
          {{- include "lb.probes" . | nindent 10 }}
          resources:
            {{- toYaml $speaker.resources | nindent 12 }}
          {{- include "lb.nodeSecurity" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- end }}
