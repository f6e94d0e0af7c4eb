{{/* Names do not hold the release's: a cluster has room for one install, since the speakers own the nodes' tables. */}}

{{- define "lb.labels" -}}
app.kubernetes.io/name: lb-controller
{{- end }}

{{/* Takes a component's name. */}}
{{- define "lb.selector" -}}
app.kubernetes.io/name: lb-controller
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes a list: the root, and a name. */}}
{{- define "lb.metadata" -}}
name: {{ index . 1 | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "lb.labels" . | nindent 2 }}
{{- end }}

{{/* Takes a list: the root, and a program's name. */}}
{{- define "lb.image" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
image: {{ printf "%s/%s:%s" (trimSuffix "/" $image.registry) (last .) ($image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* Takes a list: the root, and "controller" or "speaker". */}}
{{- define "lb.podMetadata" -}}
{{- $values := get (first .).Values (last .) -}}
labels:
  {{- merge (include "lb.selector" (last .) | fromYaml) $values.podLabels | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes a list: the root, and "controller" or "speaker". */}}
{{- define "lb.scheduling" -}}
{{- $values := get (first .).Values (last .) -}}
enableServiceLinks: false
{{- with $values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with $values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* A variable, not a literal, so that kustomize can move the install to another namespace. */}}
{{- define "lb.namespaceVariable" -}}
- name: POD_NAMESPACE
  valueFrom:
    fieldRef:
      fieldPath: metadata.namespace
{{- end }}

{{- define "lb.daemonArgs" -}}
- --namespace=$(POD_NAMESPACE)
- --log-level={{ .Values.logLevel }}
{{- end }}

{{/* Liveness is slow to fail: a busy node is no reason to restart what forwards its traffic. */}}
{{- define "lb.probes" -}}
readinessProbe:
  httpGet:
    path: /readyz
    port: metrics
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 5
livenessProbe:
  httpGet:
    path: /healthz
    port: metrics
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* Root, because Kubernetes gives added capabilities to no other user. */}}
{{- define "lb.nodeSecurity" -}}
securityContext:
  runAsUser: 0
  runAsGroup: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile:
    type: RuntimeDefault
  capabilities:
    drop: [ALL]
    add: [{{ dig "capabilities" (list "NET_ADMIN" "NET_RAW" "BPF") .Values.speaker | join ", " }}]
{{- if include "lb.bpffs" . }}
# Not under /sys, where the runtime's AppArmor profile forbids writing.
volumeMounts:
  - name: bpffs
    mountPath: /run/lb-controller/bpffs
{{- end }}
{{- end }}

{{/* Prints the nodes' bpffs. "helm upgrade --reuse-values" may lack the value. */}}
{{- define "lb.bpffs" -}}
{{- dig "bpffs" "/sys/fs/bpf" .Values.speaker }}
{{- end }}

{{/* The kernel has this directory even where nothing is mounted on it, so the pod starts on any node. */}}
{{- define "lb.nodeVolumes" -}}
{{- with include "lb.bpffs" . -}}
volumes:
  - name: bpffs
    hostPath:
      path: {{ . | quote }}
{{- end }}
{{- end }}

{{/* Takes a list: the root, and an object from lookup. Prints "true" if this release made it. */}}
{{- define "lb.owns" -}}
{{- $release := (first .).Release -}}
{{- $annotations := dig "metadata" "annotations" dict (last .) -}}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") $release.Name) (eq (get $annotations "meta.helm.sh/release-namespace") $release.Namespace) }}true{{ end -}}
{{- end }}

{{- define "lb.cloudConfig" -}}
{{- $config := deepCopy .Values.plugin.cloudConfig -}}
{{- $_ := set $config "namespace" .Release.Namespace -}}
{{- $_ = set $config "metalLBNamespace" .Values.metallb.namespace -}}
{{- with .Values.loadBalancerClass }}{{ $_ = set $config "class" . }}{{ end -}}
{{- if .Values.metallb.takeOver }}{{ $_ = set $config "takeOverMetalLB" true }}{{ end -}}
{{- toYaml $config -}}
{{- end }}

{{/* No user is named: the image has one, and OpenShift admits only the one that it picks. */}}
{{- define "lb.unprivilegedPod" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- define "lb.unprivilegedContainer" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* A rule that only OpenShift reads. Of its stock SCCs no other grants NET_ADMIN. */}}
{{- define "lb.useHostSCC" -}}
apiGroups: [security.openshift.io]
resources: [securitycontextconstraints]
resourceNames: [privileged]
verbs: [use]
{{- end }}
