apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rollouts.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: Rollout, plural: rollouts}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: number}
                mode: {type: string, default: auto}
                tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
                steps:
                  type: array
                  items:
                    type: object
                    properties:
                      run: {type: string}
                      retries: {type: integer, default: 3}
                      when: {type: object, properties: {always: {type: boolean}}}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [port]
                  items: {type: object, required: [port], properties: {port: {type: integer}, weight: {type: integer, default: 1}}}
                selector: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                limits: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
