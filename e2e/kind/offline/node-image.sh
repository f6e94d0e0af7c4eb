#!/usr/bin/env bash
# Builds a kind node image with no registry, and prints its name:
# node-image.sh CACHE KIND_MODULE_DIR
#
# It is Debian, kind's own boot scripts, and the Kubernetes programs on PATH.
set -euo pipefail
shopt -s inherit_errexit

cache=$1 kind_module=$2
here=$(dirname "$(readlink -f "$0")")
version=$(kubeadm version -o short)
stamp=$(cat "$0" "$here/node-entrypoint.sh" "$cache/fetched" <(echo "$kind_module") | sha256sum | cut -c-12)
image=lb-controller-node:$version-$stamp

if docker image inspect "$image" >/dev/null 2>&1; then
	echo "$image"
	exit 0
fi
echo "Building $image" >&2
docker images -q | sort -u | xargs -r docker rmi -f >/dev/null

work=$(mktemp -d "$cache/build.XXXXXX")
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir "$root"
tar -xf "$cache/debian.tar" -C "$root" --exclude='./dev/?*'

image_of() {
	kubeadm config images list --kubernetes-version "$version" 2>/dev/null | grep "/$1:"
}

# pod_image NAME PROGRAM... packs programs of the node's root, and the libraries that they load.
pod_image() {
	local name dir=$work/$1 program file
	name=$(image_of "$1")
	shift
	mkdir -p "$dir/tmp"
	for program; do
		for file in "$program" $(chroot "$root" ldd "$program" 2>/dev/null | grep -o '/[^ ]*' || true); do
			mkdir -p "$dir$(dirname "$file")"
			chroot "$root" cat "$file" >"$dir$file"
			chmod 755 "$dir$file"
		done
	done
	tar -c -C "$dir" . | docker import -c 'ENV PATH=/usr/local/bin:/usr/bin:/usr/sbin' \
		-c 'CMD ["/usr/bin/sleep", "infinity"]' - "$name" >/dev/null
	echo "$name"
}

# Each image has sleep, which brings the loader that the Kubernetes programs need whatever ldd says.
add_images() {
	local program control_plane=() every_node=()
	for program in kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
		cp "$(command -v $program)" "$root/usr/local/bin/"
	done
	local glibc=(/usr/bin/sleep "/lib/$(uname -m)-linux-gnu/"{libresolv.so.2,libpthread.so.0,libdl.so.2})
	for program in kube-apiserver kube-controller-manager kube-scheduler; do
		control_plane+=("$(pod_image $program /usr/local/bin/$program "${glibc[@]}")")
	done
	every_node+=("$(pod_image kube-proxy /usr/local/bin/kube-proxy /usr/sbin/nft "${glibc[@]}")")
	every_node+=("$(pod_image pause /usr/bin/sleep)")
	rm "$root"/usr/local/bin/kube-*

	mkdir -p "$root/kind/images"
	docker save -o "$root/kind/images/control-plane.tar" "${control_plane[@]}"
	docker save -o "$root/kind/images/every-node.tar" "${every_node[@]}"
	docker rmi "${control_plane[@]}" "${every_node[@]}" >/dev/null
	cat >"$root/kind/bin/import-images.sh" <<-'END'
		#!/bin/sh -e
		[ -e /kind/images/imported ] && exit 0
		ctr -n k8s.io images import /kind/images/every-node.tar
		case $(cat /etc/hostname) in *-control-plane) ctr -n k8s.io images import /kind/images/control-plane.tar ;; esac
		touch /kind/images/imported
	END
}

add_kind() {
	cp -r --no-preserve=mode "$kind_module/images/base/files/." "$root/"
	cp "$here/node-entrypoint.sh" "$root/usr/local/bin/"
	cp "$(command -v kubelet)" "$(command -v kubeadm)" "$(command -v kubectl)" "$root/usr/bin/"
	echo -n "$version" >"$root/kind/version"
	mkdir -p "$root"/etc/{kubernetes/manifests,cni/net.d} "$root/opt/cni/bin"
	cp "$root"/usr/lib/cni/{ptp,host-local,loopback,portmap} "$root/opt/cni/bin/"
	ln -sf /usr/lib/systemd/systemd "$root/usr/sbin/init"
	ln -sf /usr/bin/containerd "$root/usr/local/bin/containerd"
	echo net.ipv4.ip_forward=1 >"$root/etc/sysctl.d/20-forward.conf"

	# Raising limits and lowering OOM scores takes CAP_SYS_RESOURCE (see runc.sh).
	sed -i -e '/base_runtime_spec/d' \
		-e 's/restrict_oom_score_adj = false/restrict_oom_score_adj = true/' \
		-e "s|sandbox_image = .*|sandbox_image = \"$(image_of pause)\"|" "$root/etc/containerd/config.toml"
	sed -i -E '/^(Limit|OOMScoreAdjust)/d' "$root/etc/systemd/system/containerd.service" "$root/lib/systemd/system/dbus.service"
}

add_units() {
	local units=$root/etc/systemd/system
	cat >"$units/kubelet.service.d/20-images.conf" <<-'END'
		[Service]
		TimeoutStartSec=300
		ExecStartPre=/kind/bin/import-images.sh
	END
	# Debian's etcd lacks the health paths that kubeadm's static pod probes, so it runs as an external one.
	cat >"$units/etcd.service" <<-'END'
		[Unit]
		ConditionHost=*-control-plane
		[Service]
		Environment=ETCD_UNSUPPORTED_ARCH=arm64
		ExecStart=/usr/bin/etcd --data-dir /run/etcd --logger zap --log-level error
		[Install]
		WantedBy=multi-user.target
	END
	rm -f "$units"/*.wants/* "$root"/lib/systemd/system/{multi-user,local-fs,sysinit}.target.wants/*
	echo ReadKMsg=no >>"$root/etc/systemd/journald.conf"
	systemctl=(chroot "$root" systemctl --quiet --root=/)
	"${systemctl[@]}" enable kubelet.service containerd.service etcd.service
	"${systemctl[@]}" add-wants sysinit.target systemd-sysctl.service systemd-journald.service
	"${systemctl[@]}" mask systemd-binfmt.service proc-sys-fs-binfmt_misc.automount getty.target
}

mknod -m 666 "$root/dev/null" c 1 3
add_kind
add_images
add_units
chmod 755 "$root"/kind/bin/* "$root"/usr/local/bin/{entrypoint,node-entrypoint.sh}

tar -c -C "$root" . | docker import \
	-c 'ENV container=docker PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin' \
	-c 'ENTRYPOINT ["/usr/local/bin/node-entrypoint.sh", "/sbin/init"]' - "$image" >/dev/null
echo "$image"
