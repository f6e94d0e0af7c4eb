#!/usr/bin/env bash
# Builds the images, creates a kind cluster, runs the scenarios and deletes the cluster.
# Arguments go to the test binary, as in: run.sh -test.run 'TestKind/(install|layer2)'
# With --fetch it only downloads what it needs.
#
# LB_KIND_ENGINE=docker uses the machine's Docker and kind's stock node image;
# LB_KIND_ENGINE=private builds both (see offline/). By default it is docker if one answers.
# LB_KIND_CNI=calico or cilium installs that CNI, which needs the docker engine and the internet.
set -euo pipefail

kind_version=v0.33.0

here=$(dirname "$(readlink -f "$0")")
cd "$here/../.."
home=${XDG_CACHE_HOME:-$HOME/.cache}/lb-controller
export LB_KIND_CACHE=$home/kind
export PATH=$LB_KIND_CACHE/bin:$PWD/bin/tools:$PATH:$home/tools/bin:/usr/sbin:/sbin

fail() {
	echo "$*" >&2
	exit 1
}
require() {
	for program; do
		command -v "$program" >/dev/null || fail "The kind test needs $program: run hack/setup.sh."
	done
}
# The test enters a container's network namespace. The compiler never gets root.
as_root() {
	if ((EUID == 0)); then "$@"; else sudo --preserve-env env "PATH=$PATH" "HOME=$work" "$@"; fi
}
docker_answers() {
	[[ -S /var/run/docker.sock || -n ${DOCKER_HOST:-} ]] && as_root timeout 10 docker info >/dev/null 2>&1
}

[[ $(uname -s) == Linux ]] || fail "The kind test needs Linux, to act as a host beside the nodes."
work=$(mktemp -d)
trap 'as_root rm -rf "$work"' EXIT
require helm kubectl bird nsenter flock

engine=${LB_KIND_ENGINE:-$(docker_answers && echo docker || echo private)}
[[ $engine == docker || $engine == private ]] || fail "LB_KIND_ENGINE is \"$engine\"; it must be docker or private."

mkdir -p "$LB_KIND_CACHE"
[[ $(kind version -q 2>/dev/null) == "${kind_version#v}" ]] ||
	CGO_ENABLED=0 GOBIN=$LB_KIND_CACHE/bin go install -ldflags='-s -w' sigs.k8s.io/kind@$kind_version

wrapper=()
if [[ $engine == private ]]; then
	require kubeadm kubelet kube-apiserver kube-controller-manager kube-scheduler kube-proxy
	as_root "$here/offline/fetch.sh" "$LB_KIND_CACHE"
	go mod download sigs.k8s.io/kind@$kind_version
	LB_KIND_MODULE=$(go env GOMODCACHE)/sigs.k8s.io/kind@$kind_version
	export LB_KIND_MODULE
	wrapper=("$here/offline/engine.sh" "$LB_KIND_CACHE")
fi
[[ ${1:-} != --fetch ]] || exit 0

export LB_KIND_IMAGES=$work/images CGO_ENABLED=0

# The chart's own version, so that its default image names are the ones tested.
go run ./hack/image -version "$(sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)" \
	-architectures "$(go env GOHOSTARCH)" -output "$LB_KIND_IMAGES" ./cmd/* ./e2e/kind/echo
go test -vet=off -c -o "$work/kind.test" ./e2e/kind

# The namespace labs take the same lock: two clusters at once starve each other.
cd "$here"
as_root flock --close /tmp/lb-controller-lab.lock "${wrapper[@]}" "$here/cluster.sh" "$work" \
	"$work/kind.test" -test.v -test.timeout "${LB_KIND_TIMEOUT:-20m}" "$@"
