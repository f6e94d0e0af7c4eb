{{- if .Values.metallb.crds }}
{{- $plurals := dict "IPAddressPool" "ipaddresspools" "L2Advertisement" "l2advertisements" "BGPAdvertisement" "bgpadvertisements" "BGPPeer" "bgppeers" "BFDProfile" "bfdprofiles" "Community" "communities" }}
{{- range $kind, $plural := $plurals }}
{{- $name := printf "%s.metallb.io" $plural }}
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- /* MetalLB's own CRDs are left as they are. */}}
{{- if or (not $live) (include "lb.owns" (list $ $live)) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $name }}
  labels:
    {{- include "lb.labels" $ | nindent 4 }}
  annotations:
    # Deleting a CRD deletes its objects.
    helm.sh/resource-policy: keep
spec:
  group: metallb.io
  scope: Namespaced
  names:
    kind: {{ $kind }}
    plural: {{ $plural }}
  versions:
    {{- $versions := ternary (list "v1beta1" "v1beta2") (list "v1beta1") (eq $kind "BGPPeer") }}
    {{- range $versions }}
    - name: {{ . }}
      served: true
      storage: {{ eq . (last $versions) }}
      schema:
        openAPIV3Schema:
          description: Holds an object written for MetalLB. lb-controller checks it when it reads it.
          type: object
          x-kubernetes-preserve-unknown-fields: true
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
