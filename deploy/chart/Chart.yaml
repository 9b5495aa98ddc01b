apiVersion: v2
name: tiphys
description: Tiphys beside an existing Argo CD, as a shadow, a canary, the sole application controller, or the rights and alerts for a swapped image
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
