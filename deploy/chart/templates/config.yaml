{{- if .Values.addresses }}
---
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata:
  {{- include "lb.metadata" (list . "default") | nindent 2 }}
spec:
  addresses:
    {{- toYaml .Values.addresses | nindent 4 }}
{{- if .Values.layer2.enabled }}
---
apiVersion: lb-controller.dev/v1beta1
kind: L2Advertisement
metadata:
  {{- include "lb.metadata" (list . "default") | nindent 2 }}
spec:
  ipAddressPools: [default]
  {{- with .Values.layer2.interfaces }}
  interfaces:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
{{- range $kind, $list := dict "BGPPeer" .Values.bgp.peers "BFDProfile" .Values.bgp.bfdProfiles }}
{{- range $list }}
---
apiVersion: lb-controller.dev/v1beta1
kind: {{ $kind }}
metadata:
  {{- include "lb.metadata" (list $ .name) | nindent 2 }}
spec:
  {{- omit . "name" | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.bgp.peers }}
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPAdvertisement
metadata:
  {{- include "lb.metadata" (list . "default") | nindent 2 }}
spec:
  {{- toYaml .Values.bgp.advertisement | nindent 2 }}
{{- end }}
