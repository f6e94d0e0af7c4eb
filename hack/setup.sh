#!/usr/bin/env bash
# Installs the programs that the tests need: setup.sh [lab] [apps] [kernel] [tools]. The default is all.
#
# A suitable program on PATH is taken as it is. The rest come from apt, from conda-forge by
# micromamba, and from `go install`; the last two into a cache folder. bin/tools gets a link to each.
# The kernel that e2e/kernel boots is only unpacked, into the cache folder too.
set -euo pipefail

cd "$(dirname "$0")/.."
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/lb-controller/tools
guest=${prefix%/*}/kernel
kubernetes=1.34.3
oldest_kubernetes=33 # As in internal/testenv.
controller_gen=v0.23.0

# Each line is a program or a C header, its source, and its package there.
lab="
ip                      apt   iproute2
nsenter                 apt   util-linux
nft                     apt   nftables
iptables                apt   iptables
conntrack               apt   conntrack
etcd                    apt   etcd-server
bird                    apt   bird2
kube-apiserver          conda kubernetes-server=$kubernetes
kube-controller-manager conda kubernetes-server=$kubernetes
kube-proxy              conda kubernetes-node=$kubernetes
kubectl                 conda kubernetes-client=$kubernetes
"
apps="
bgpd                    apt   frr
arping                  apt   iputils-arping
ping                    apt   iputils-ping
ndisc6                  apt   ndisc6
ethtool                 apt   ethtool
tcpdump                 apt   tcpdump
curl                    apt   curl
sipp                    apt   sip-tester
vsftpd                  apt   vsftpd
turnserver              apt   coturn
dnsmasq                 apt   dnsmasq-base
dig                     apt   bind9-dnsutils
keepalived              apt   keepalived
prometheus              apt   prometheus
promtool                apt   prometheus
octavia-api             apt   python3-octavia
kubelet                 conda kubernetes-node=$kubernetes
kubeadm                 conda kubernetes-server=$kubernetes
moto_server             conda moto=5.1
"
kernel="
qemu-system-x86_64      apt   qemu-system-x86
cpio                    apt   cpio
depmod                  apt   kmod
ipset                   apt   ipset
"
tools="
clang-19                apt   clang-19
llvm-strip-19           apt   llvm-19
bpf/bpf_helpers.h       apt   libbpf-dev
gcc                     apt   build-essential
helm                    conda kubernetes-helm=4.2
golangci-lint           conda golangci-lint=2.12
controller-gen          go    sigs.k8s.io/controller-tools/cmd/controller-gen@$controller_gen
"

# suitable NAME PATH succeeds unless that copy is of a version that would not do.
suitable() {
	local version=
	case $1 in
	kubectl) version=$(KUBECONFIG=/dev/null "$2" version --client) ;;
	kubeadm) version=$("$2" version -o short) ;;
	kube* | controller-gen | golangci-lint) version=$("$2" --version) ;;
	esac 2>/dev/null
	case $1 in
	kube*) [[ $version =~ v1\.([0-9]+)\. ]] && ((BASH_REMATCH[1] >= oldest_kubernetes)) ;;
	controller-gen) [[ $version == *"$controller_gen" ]] ;; # Its version is written into the CRDs.
	golangci-lint) [[ $version =~ go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 26)) ;;
	esac
}

locate() {
	local dirs dir
	if [[ $1 == *.h ]]; then
		ls "/usr/include/$1" 2>/dev/null
		return
	fi
	IFS=: read -ra dirs <<<"$PATH:$prefix/bin:/usr/sbin:/sbin:/usr/lib/frr"
	for dir in "${dirs[@]}"; do
		if [[ $dir == /* && ! $dir -ef bin/tools && -x $dir/$1 && ! -d $dir/$1 ]] && suitable "$1" "$dir/$1"; then
			echo "$dir/$1"
			return
		fi
	done
	return 1
}

# survey links the programs that are there, and lists the others in $missing.
survey() {
	local program source package path
	missing=
	mkdir -p bin/tools
	while read -r program source package; do
		if [[ -z $program ]]; then
			continue
		elif ! path=$(locate "$program"); then
			missing+="$program $source $package"$'\n'
		elif [[ $source != apt ]]; then
			ln -sfn "$path" "bin/tools/$program"
		fi
	done <<<"$wanted"
}

missing_from() { awk -v source="$1" '$2 == source && !seen[$3]++ { print $3 }' <<<"$missing"; }

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Debian starts a daemon when it installs one, and enables it. The tests start their own.
install_apt() (
	policy=/usr/sbin/policy-rc.d
	if [[ ! -e $policy ]]; then
		trap 'as_root rm -f $policy' EXIT
		printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $policy
	fi
	as_root apt-get update -qq
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
	if [[ -d /run/systemd/system ]]; then
		dpkg -L "$@" | sed -n 's|.*/systemd/system/\([^/@]*\.service\)$|\1|p' | while read -r unit; do
			as_root systemctl disable --quiet "$unit" || true
		done
	fi
)

install_conda() {
	# This marks the folder as an environment, even if `go install` made it first.
	mkdir -p "$prefix/conda-meta"
	touch "$prefix/conda-meta/history"
	micromamba install -q -y -p "$prefix" --override-channels -c conda-forge "$@"
}

install_go() {
	local package
	for package; do CGO_ENABLED=0 GOBIN=$prefix/bin go install -ldflags='-s -w' "$package"; done
}

# On Debian 12 this puts the packages of its kernel, Linux 6.1, and of busybox in the current folder.
# shellcheck disable=SC2016
download_guest='apt-get -qq -o APT::Sandbox::User=root download busybox-static \
	$(apt-cache depends linux-image-amd64 | grep -o "linux-image-6\.1\.0-[0-9]*-amd64")'

unpack_guest() (
	work=$guest.partial
	rm -rf "$work"
	mkdir -p "$work"
	if [[ -n ${LB_GUEST_PACKAGES:-} ]]; then
		cp "$LB_GUEST_PACKAGES"/*.deb "$work"
	elif grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
		(cd "$work" && as_root apt-get update -qq && sh -c "$download_guest")
	elif docker info >/dev/null 2>&1; then
		docker run --rm -v "$work:/out" -w /out debian:12 sh -c "apt-get update -qq && $download_guest"
	else
		echo "e2e/kernel boots Debian 12's kernel, which only Debian 12 or Docker can fetch. Put its packages" >&2
		echo "linux-image-6.1.0-*-amd64 and busybox-static in a folder, and name that in LB_GUEST_PACKAGES." >&2
		exit 1
	fi
	cd "$work"
	for package in *.deb; do dpkg-deb -x "$package" .; done
	"$(locate depmod)" -b . "$(ls lib/modules)"
	mv boot/vmlinuz-* vmlinuz
	rm -rf ./*.deb usr "$guest"
	mv "$work" "$guest"
)

wanted=
(($#)) || set -- lab apps kernel tools
for group; do
	case $group in
	lab | apps | kernel | tools) wanted+=${!group} ;;
	*)
		echo "usage: hack/setup.sh [lab] [apps] [kernel] [tools]" >&2
		exit 2
		;;
	esac
done

survey
for installer in apt:apt-get conda:micromamba go:go; do
	source=${installer%:*}
	mapfile -t packages < <(missing_from "$source")
	if ((${#packages[@]})) && command -v "${installer#*:}" >/dev/null; then
		echo "Installing with ${installer#*:}: ${packages[*]}"
		"install_$source" "${packages[@]}"
	fi
done

[[ -z $missing ]] || survey
if [[ -z $missing ]]; then
	# The guest runs this machine's programs, so both must be x86-64.
	if [[ " $* " == *" kernel "* && $(uname -m) == x86_64 && ! -e $guest/vmlinuz ]]; then
		echo "Unpacking Debian 12's kernel into $guest"
		unpack_guest
	fi
	exit 0
fi
{
	echo "These programs are missing or too old. Put them on PATH, or install the package manager named:"
	awk 'NF {
		from = $2 == "apt" ? "apt-get install" : $2 == "go" ? "go install" : "micromamba install -c conda-forge"
		printf "  %-24s %s %s\n", $1, from, $3
	}' <<<"$missing"
} >&2
exit 1
