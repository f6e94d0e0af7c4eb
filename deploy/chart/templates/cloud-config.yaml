{{- if .Values.plugin.enabled -}}
# A Secret, since a driver's section may hold keys.
apiVersion: v1
kind: Secret
metadata:
  {{- include "lb.metadata" (list . "lb-controller-cloud-config") | nindent 2 }}
data:
  cloud-config.yaml: {{ include "lb.cloudConfig" . | b64enc }}
{{- end }}
