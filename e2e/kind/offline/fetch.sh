#!/usr/bin/env bash
# Fetches what a machine with no Docker engine needs: the engine's programs and the
# Debian root of a node. This is the only step that uses the network.
set -euo pipefail

cache=$1

engine_packages=(docker.io containerd runc tini)
node_packages=systemd,dbus,containerd,runc,containernetworking-plugins,etcd-server
node_packages+=,iptables,nftables,conntrack,iproute2,ethtool,mount,procps,kmod,jq

wanted="${engine_packages[*]} $node_packages"
[[ $(cat "$cache/fetched" 2>/dev/null) == "$wanted" ]] && exit 0

for program in apt-get dpkg; do
	command -v $program >/dev/null || {
		echo "Without a Docker engine this test needs $program (Debian 12). Start Docker instead." >&2
		exit 1
	}
done
apt-cache show "${engine_packages[@]}" >/dev/null 2>&1 || apt-get update -qq
needed=(mmdebstrap libdevmapper1.02.1 libseccomp2 iptables iproute2)
dpkg -s "${needed[@]}" >/dev/null 2>&1 ||
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${needed[@]}"

echo "Fetching an engine and a node's packages into $cache"
rm -rf "$cache"/{fetched,debs,engine,debian.tar}
mkdir -p "$cache"/{debs,engine}

# Unpacked, not installed: no daemon starts and the machine's packages stay as they are.
(cd "$cache/debs" && apt-get download -qq -o APT::Sandbox::User=root "${engine_packages[@]}")
for deb in "$cache"/debs/*.deb; do
	dpkg -x "$deb" "$cache/engine"
done
rm -r "$cache/debs"

unshare --mount mmdebstrap --quiet --variant=essential --include="$node_packages" \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	bookworm "$cache/debian.tar"

echo "$wanted" >"$cache/fetched"
