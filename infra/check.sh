#!/usr/bin/env bash
# Has each deployment file read by the program that it is for. Needs docker-compose, kubectl,
# promtool and actionlint. Given KEDA's definitions, as a file, folder or URL, it also starts a
# Kubernetes API server, from kube-apiserver and etcd, and offers it the manifests.
set -euo pipefail
cd "$(dirname "$0")/.."

docker-compose config --quiet
promtool check config infra/prometheus/prometheus.yml
promtool test rules infra/prometheus/alerts.test.yml
actionlint
kubectl kustomize k8s/overlays/example >/dev/null
kubectl kustomize k8s/nightly >/dev/null
[ $# -gt 0 ] || exit 0

scratch="$(mktemp -d)"
trap 'kill -9 $(jobs -p); wait 2>/dev/null; rm -r "$scratch"' EXIT
free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
etcd="http://127.0.0.1:$(free_port)" port="$(free_port)" token="$(openssl rand -hex 16)"
echo "$token,admin,admin,system:masters" >"$scratch/tokens"
openssl genrsa -out "$scratch/key" 2048 2>/dev/null

etcd --data-dir "$scratch/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "http://127.0.0.1:$(free_port)" 2>"$scratch/etcd.log" &
kube-apiserver --etcd-servers "$etcd" --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
    --endpoint-reconciler-type none --secure-port "$port" \
    --cert-dir "$scratch" --token-auth-file "$scratch/tokens" --service-account-issuer keryx \
    --service-account-key-file "$scratch/key" --service-account-signing-key-file "$scratch/key" \
    --service-cluster-ip-range 10.96.0.0/16 2>"$scratch/apiserver.log" &

ask() {
    kubectl --kubeconfig /dev/null --cache-dir "$scratch/cache" --server "https://127.0.0.1:$port" \
        --certificate-authority "$scratch/apiserver.crt" --token "$token" "$@"
}
until ask get --raw /readyz >/dev/null 2>&1; do
    [ "$SECONDS" -lt 300 ] || { tail "$scratch"/*.log; exit 1; }
    sleep 2
done
ask apply --server-side --filename "$1"
ask wait --for condition=Established --all customresourcedefinitions
ask apply --filename k8s/overlays/example/namespace.yaml
# A pod that breaks the namespace's restricted profile draws only a warning.
ask apply --dry-run=server --warnings-as-errors --kustomize k8s/overlays/example
ask apply --dry-run=server --warnings-as-errors --namespace keryx --kustomize k8s/nightly
