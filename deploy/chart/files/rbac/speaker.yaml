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
  - metallb.io
  resources:
  - bfdprofiles
  - bgpadvertisements
  - bgppeers
  - communities
  - ipaddresspools
  - l2advertisements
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
  - bfdprofiles
  - bgpadvertisements
  - bgppeers
  - communities
  - ipaddresspools
  - l2advertisements
  verbs:
  - list
  - watch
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
