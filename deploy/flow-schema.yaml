# Gives the controller's requests about Leases a priority level of their own on the hub, so that no
# other ServiceAccount's traffic, and none of its own, can hold up a renewal:
#
#   kubectl apply -f deploy/flow-schema.yaml
#
# Edit the account and both namespaces if yours differ. Tiphys' own chart includes these objects.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: tiphys-leases
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 1000}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: tiphys-leases
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration:
    name: tiphys-leases
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: argocd-application-controller
            namespace: argocd
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: ["*"]
          namespaces:
            - argocd
