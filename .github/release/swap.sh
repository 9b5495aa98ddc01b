#!/usr/bin/env bash
# Usage: swap.sh IMAGE
# On a new kind cluster of three nodes: installs Argo CD's chart, runs Tiphys as a shadow, swaps and
# rolls back as docs/adopting.md says. Each controller must repair an Application, and only Tiphys
# may hold Leases. `tiphys` must be on PATH, and the image, on Argo CD 3.4.3, in Docker.
set -euo pipefail
repository=${1%:*} tag=${1##*:}
cd "$(dirname "$0")/../.."
chart=(argo-cd --repo https://argoproj.github.io/argo-helm --version 9.5.21 -n argocd --wait --timeout 10m)

# With a kubeconfig of its own, it can touch no other cluster.
scratch=$(mktemp -d)
export KUBECONFIG=$scratch/kubeconfig
cluster=tiphys-swap-$$
finish() {
    [ $? = 0 ] || kubectl -n argocd logs --tail=200 --prefix \
        -l 'app.kubernetes.io/name in (tiphys,argocd-application-controller)' || true
    kind delete cluster --name "$cluster"
    rm -rf "$scratch"
}
trap finish EXIT

# Deletes the Application's Service, and waits until whichever controller is at work has put it back.
repairs() {
    kubectl -n default delete service guestbook-ui --ignore-not-found
    kubectl -n default wait --for=create service/guestbook-ui --timeout=5m
    tiphys wait guestbook -n argocd
}
leases() {
    kubectl -n argocd get lease -l tiphys/lease -o name
}

kind create cluster --name "$cluster" --config - <<YAML
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes: [{role: control-plane}, {role: worker}, {role: worker}]
YAML
kind load docker-image "$1" --name "$cluster"
helm install argocd "${chart[@]}" --create-namespace \
    --set controller.replicas=2 --set global.networkPolicy.create=true
kubectl apply -f - <<YAML
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: guestbook, namespace: argocd}
spec:
  project: default
  source: {repoURL: "https://github.com/argoproj/argocd-example-apps", path: guestbook}
  destination: {server: "https://kubernetes.default.svc", namespace: default}
  syncPolicy: {automated: {selfHeal: true}}
YAML
repairs

tiphys preflight -n argocd
helm install tiphys deploy/chart -n argocd --wait --set "image.repository=$repository" --set-string "image.tag=$tag"
kubectl -n argocd exec deployment/tiphys-shadow -- tiphys shadow --once --metrics-port=8083

helm upgrade tiphys deploy/chart -n argocd --reuse-values --set mode=addon
helm upgrade argocd "${chart[@]}" --reuse-values \
    --set "controller.image.repository=$repository" --set-string "controller.image.tag=$tag"
repairs
[ -n "$(leases)" ] || { echo "Tiphys holds no Lease after the swap" >&2 && exit 1; }
tiphys doctor -n argocd

helm rollback argocd -n argocd --wait --timeout 10m
helm uninstall tiphys -n argocd
kubectl -n argocd delete lease -l tiphys/lease
repairs
[ -z "$(leases)" ] || { echo "Tiphys still runs after the rollback" >&2 && exit 1; }
