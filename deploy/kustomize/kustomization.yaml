# Makes Argo CD's own manifests run Tiphys as their application controller:
#
#   namespace: argocd
#   resources: [install.yaml]
#   components: [PATH/TO/deploy/kustomize]
#   images: [{name: tiphys, newName: REGISTRY/tiphys, newTag: 0.1.0}]
#
# Removing the component again is the rollback.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - resources.yaml
patches:
  - target:
      group: apps
      name: argocd-application-controller
    patch: |
      - op: test
        path: /spec/template/spec/containers/0/name
        value: argocd-application-controller
      - op: replace
        path: /spec/template/spec/containers/0/image
        value: tiphys
