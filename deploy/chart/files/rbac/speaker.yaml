---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: speaker
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  - pods
  - services
  verbs:
  - list
  - watch
- apiGroups:
  - cilium.io
  resources:
  - ciliumnodes
  verbs:
  - list
  - watch
- apiGroups:
  - crd.projectcalico.org
  - projectcalico.org
  resources:
  - blockaffinities
  - ippools
  verbs:
  - list
  - watch
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
  - watch
- apiGroups:
  - networking.k8s.io
  resources:
  - servicecidrs
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: speaker
  namespace: own
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - get
  - update
- apiGroups:
  - lb-controller.dev
  resources:
  - addressprobes
  verbs:
  - list
  - watch
- apiGroups:
  - lb-controller.dev
  resources:
  - addressprobes/status
  - traces/status
  verbs:
  - update
- apiGroups:
  - lb-controller.dev
  resources:
  - loadbalancers
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - lb-controller.dev
  resources:
  - speakers
  verbs:
  - create
  - get
  - list
  - update
  - watch
- apiGroups:
  - lb-controller.dev
  resources:
  - traces
  verbs:
  - delete
  - list
  - watch
