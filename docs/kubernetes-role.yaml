# All that `--runner kubernetes` needs, in one namespace:
#
#   kubectl apply --namespace topstitch -f kubernetes-role.yaml
#
# Whoever may create Jobs can mount any Secret of their namespace, so give the tests their own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: topstitch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: topstitch
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, patch, delete] # `patch` moves a Job's deadline.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch] # `patch` is only for `compare`, which starts a server twice.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create] # Later API servers ask for both.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create] # Only for `diagnose`, which runs py-spy beside the server.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create] # For a profile's `secrets`, and a test's script.
  - apiGroups: [""]
    resources: [events]
    verbs: [list] # For the reason why a pod did not start.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: topstitch
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: topstitch}
subjects:
  - {kind: ServiceAccount, name: topstitch}
---
# Cuts off the tests that run with no network, where the cluster enforces such policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: topstitch-no-network
spec:
  podSelector:
    matchLabels: {topstitch/network: none}
  policyTypes: [Ingress, Egress]
