# RBAC cannot tell one node's speaker from another's. The token of a pod names its node, so this can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lb-controller-own-node
  labels:
    {{- include "lb.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # Our namespace is not named anywhere here, so the policy still holds when kustomize moves the install.
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: [kube-node-lease]
    resourceRules:
      - apiGroups: [lb-controller.dev]
        apiVersions: ["*"]
        resources: [speakers, addressprobes/status, traces, traces/status]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-a-speaker
      expression: request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':lb-controller-speaker'
  variables:
    - name: node
      expression: >-
        has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
        ? request.userInfo.extra['authentication.kubernetes.io/node-name'][0] : ''
    - name: own
      expression: "(request.resource.resource == 'leases' ? 'speaker-' : '') + variables.node"
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: A speaker must use the token of its own pod, which names its node.
    - expression: >-
        request.resource.resource == 'traces' ? oldObject.spec.node == variables.node
        : has(request.name) && request.name == variables.own
      reason: Forbidden
      messageExpression: "'The speaker on ' + variables.node + ' may write only its own object, ' + variables.own + '.'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lb-controller-own-node
  labels:
    {{- include "lb.labels" . | nindent 4 }}
spec:
  policyName: lb-controller-own-node
  validationActions: [Deny]
