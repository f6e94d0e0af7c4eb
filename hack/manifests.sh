#!/usr/bin/env bash
# Regenerates the chart's CRDs and roles, and from the chart the plain manifests.
set -euo pipefail

cd "$(dirname "$0")/.."
chart=deploy/chart
namespace=lb-system

rm -rf $chart/crds $chart/files/rbac
mkdir -p $chart/files/rbac
cp -r deploy/crds $chart/crds
for component in controller speaker; do
	controller-gen rbac:roleName=$component paths=./deploy/rbac/$component output:stdout >$chart/files/rbac/$component.yaml
done

# Versions of Helm differ in their blank lines and in the order of their documents.
render() {
	helm template lb $chart --namespace $namespace --kube-version 1.30.0 "$@" | sed '/^# Source:/d; /^ *$/d'
}

header="# Generated from $chart by \"make generate\". Do not edit."

{
	cat <<-END
		$header
		apiVersion: v1
		kind: Namespace
		metadata:
		  name: $namespace
		  labels:
		    # The speaker uses the host's network.
		    pod-security.kubernetes.io/enforce: privileged
	END
	cat deploy/crds/*.yaml
	for template in own-node-policy rbac controller speaker; do
		render --show-only templates/$template.yaml
	done
} >deploy/install.yaml

{
	echo "$header"
	echo "# Applied over install.yaml, it stops the speakers and removes their rules from every node."
	render --show-only templates/speaker.yaml --set speaker.cleanup=true
} >deploy/cleanup.yaml
