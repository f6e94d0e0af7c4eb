{{/* Prints "true" where lookup works, which it does not under "helm template". */}}
{{- define "lb.seesCluster" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}true{{ end -}}
{{- end }}

{{/* Prints "true" where a Job could not start, as before the CNI is installed. Nothing should wait for one there. */}}
{{- define "lb.noNodeReady" -}}
{{- $none := include "lb.seesCluster" . }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if dig "status" "nodeInfo" "kubeletVersion" "" . }}
{{- range dig "status" "conditions" list . }}
{{- if and (eq .type "Ready") (eq .status "True") }}{{ $none = "" }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- $none }}
{{- end }}

{{/* Takes a list: a flag, and a list of arguments. Prints the last value that they give it. */}}
{{- define "lb.flagValue" -}}
{{- $flag := first . }}
{{- $value := "" }}
{{- $previous := "" }}
{{- range last . }}
{{- if hasPrefix (print $flag "=") . }}{{ $value = trimPrefix (print $flag "=") . }}{{ else if eq $previous $flag }}{{ $value = . }}{{ end }}
{{- $previous = . }}
{{- end }}
{{- $value }}
{{- end }}

{{/* Prints the class that the controller will serve. */}}
{{- define "lb.class" -}}
{{- include "lb.flagValue" (list "--class" .Values.controller.extraArgs) | default .Values.loadBalancerClass }}
{{- end }}

{{/* Prints "true" unless the checks of the cluster are off. "helm upgrade --reuse-values" may lack the value. */}}
{{- define "lb.checksCluster" -}}
{{- if and (ne (toString .Values.checkCluster) "false") (not .Values.speaker.cleanup) }}true{{ end -}}
{{- end }}

{{/* The pod that cleans one node. It names no account of ours, since it may run after they are gone. */}}
{{- define "lb.cleanupPod" -}}
metadata:
  generateName: lb-controller-cleanup-
  labels:
    {{- include "lb.selector" "cleanup" | nindent 4 }}
spec:
  hostNetwork: true
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- $scheduling := include "lb.scheduling" (list . "speaker") | fromYaml }}
  {{- omit $scheduling "nodeSelector" "tolerations" | toYaml | nindent 2 }}
  tolerations:
    - operator: Exists
  {{- include "lb.nodeVolumes" . | nindent 2 }}
  containers:
    - name: cleanup
      {{- include "lb.image" (list . "lb-controller") | nindent 6 }}
      args: [hook, clean-node]
      {{- include "lb.nodeSecurity" . | nindent 6 }}
      terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/*
A Job that runs "lb-controller hook NAME", with an account that lasts no longer. Takes a dict:
root, name, args, rules (in our namespace), clusterRules, and events (empty for a Job that nothing waits for).
*/}}
{{- define "lb.hook" -}}
{{- $root := .root }}
{{- $name := print "lb-controller-" .name }}
{{- $metadata := include "lb.metadata" (list $root $name) | fromYaml }}
{{- $jobMetadata := deepCopy $metadata }}
{{- with .events }}
{{- $hook := dict "helm.sh/hook" . "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $_ := set $metadata "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook) }}
{{- $_ = set $jobMetadata "annotations" (merge (dict "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed") $hook) }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
{{- range $kind, $rules := dict "Role" .rules "ClusterRole" .clusterRules }}
{{- $scoped := ternary $metadata (omit $metadata "namespace") (eq $kind "Role") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $scoped | nindent 2 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $scoped | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- toYaml $jobMetadata | nindent 2 }}
spec:
  {{- if .events }}
  backoffLimit: 0
  # Within Helm's five minutes, so that its error names the Job.
  activeDeadlineSeconds: 270
  {{- end }}
  template:
    metadata:
      {{- $podMetadata := include "lb.podMetadata" (list $root "controller") | fromYaml }}
      {{- $_ := set $podMetadata.labels "app.kubernetes.io/component" .name }}
      {{- /* A sidecar never ends, so the Job would not either. */}}
      {{- $_ = set $podMetadata.labels "sidecar.istio.io/inject" "false" }}
      {{- $_ = mergeOverwrite $podMetadata (dict "annotations" (dict "linkerd.io/inject" "disabled")) }}
      {{- toYaml $podMetadata | nindent 6 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- $scheduling := include "lb.scheduling" (list $root "controller") | fromYaml }}
      {{- /* It must run on a cluster that is drained, but never on a node that is down. */}}
      {{- $cordoned := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule" }}
      {{- set $scheduling "tolerations" (append ($scheduling.tolerations | default list) $cordoned) | toYaml | nindent 6 }}
      {{- include "lb.unprivilegedPod" $root | nindent 6 }}
      containers:
        - name: {{ .name }}
          {{- include "lb.image" (list $root "lb-controller") | nindent 10 }}
          args:
            {{- concat (list "hook" .name "--namespace=$(POD_NAMESPACE)") .args | toYaml | nindent 12 }}
          env:
            {{- include "lb.namespaceVariable" $root | nindent 12 }}
            - name: CLEANUP_POD
              value: |
                {{- include "lb.cleanupPod" $root | nindent 16 }}
          resources:
            {{- toYaml $root.Values.controller.resources | nindent 12 }}
          {{- include "lb.unprivilegedContainer" $root | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
