#!/usr/bin/env bash
# Runs a command beside a Docker engine of its own: engine.sh CACHE COMMAND...
#
# The engine lives in new network, mount, PID and cgroup namespaces with no uplink, so
# the machine's network and firewall stay as they are, and every process ends with the
# command. Machine-wide sysctls are read-only in there.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")

# Prints the mount point, type and options of each cgroup hierarchy.
hierarchies() {
	awk '$3 ~ /^cgroup2?$/ { print $2, $3, $4 }' /proc/self/mounts
}

# Prints the directory of this process's cgroup in one hierarchy.
own_cgroup() {
	local mount=$1 type=$2 options=$3 controllers path
	while IFS=: read -r _ controllers path; do
		if [[ $type == cgroup2 && -z $controllers ]] ||
			[[ $type == cgroup && -n $controllers && ,$options, == *,${controllers%%,*},* ]]; then
			echo "$mount${path%/}"
		fi
	done </proc/self/cgroup
}

# runc freezes a container for a moment as it starts. If its node is killed just then, under
# cgroup version 1, the container stays frozen and cannot die, and neither can the node.
thaw_forgotten() {
	local frozen before='' file
	while sleep 2; do
		frozen=$(grep -rls --include=freezer.state FROZEN "${groups[@]}" || true)
		while read -r file; do
			[[ -z $file || $before != *"$file"* ]] || echo THAWED >"$file" || true
		done <<<"$frozen"
		before=$frozen
	done
}

remove_cgroups() {
	local group
	for group in "${groups[@]}"; do
		# The kernel needs a moment to empty them.
		for _ in $(seq 100); do
			find "$group" -depth -type d -exec rmdir {} + 2>/dev/null && break
			sleep 0.2
		done
	done
}

# Children of the current cgroups keep every limit that the caller is under.
outside() {
	groups=()
	trap 'remove_cgroups; kill ${thawing:-} 2>/dev/null || true' EXIT
	local mount type options parent group
	while read -r mount type options; do
		parent=$(own_cgroup "$mount" "$type" "$options")
		group=$parent/lb-controller-kind.$$
		mkdir "$group"
		groups+=("$group")
		if [[ $type == cgroup && -f $group/cpuset.cpus ]]; then
			cat "$parent/cpuset.cpus" >"$group/cpuset.cpus"
			cat "$parent/cpuset.mems" >"$group/cpuset.mems"
		fi
		# By default a whole cluster would weigh as much as one busy process.
		[[ ! -f $group/cpu.shares ]] || echo 16384 >"$group/cpu.shares"
	done < <(hierarchies)

	(
		for group in "${groups[@]}"; do echo $BASHPID >"$group/cgroup.procs"; done
		exec unshare --net --mount --pid --ipc --cgroup --mount-proc --fork --kill-child "$0" --inside "$@"
	) <&0 &
	local child=$!
	thaw_forgotten >/dev/null 2>&1 &
	thawing=$!
	trap 'kill -KILL $child; wait $child' INT TERM
	wait $child
}

# Mounts each hierarchy again, so that its root is our own cgroup.
remount_cgroups() {
	local list mount type options
	list=$(hierarchies)
	while read -r mount type options; do
		umount "$mount"
		mount -t "$type" -o "$options" "$type" "$mount"
	done <<<"$list"
	if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
		# Version 2 hands controllers down only from a cgroup that has no process.
		mkdir /sys/fs/cgroup/init
		echo $$ >/sys/fs/cgroup/init/cgroup.procs
		for controller in $(</sys/fs/cgroup/cgroup.controllers); do
			echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
		done
	fi
}

inside() {
	local cache=$1
	shift
	remount_cgroups
	for dir in kernel vm fs; do
		mount --bind -o ro /proc/sys/$dir /proc/sys/$dir
	done
	mount -t tmpfs tmpfs /run
	ip link set lo up
	if [[ ! -d /lib/modules ]]; then
		# kind mounts this directory, and Docker would create it on the machine.
		mkdir /run/lib /run/lib/{upper,work} /run/lib/upper/modules
		mount -t overlay -o lowerdir=/lib/,upperdir=/run/lib/upper,workdir=/run/lib/work overlay /lib/
	fi

	export PATH=$cache/engine/usr/bin:$cache/engine/usr/sbin:$PATH
	export DOCKER_HOST=unix:///run/docker.sock DOCKER_CONFIG=/run/docker-client
	unset DOCKER_CONTEXT DOCKER_TLS_VERIFY {HTTP,HTTPS}_PROXY {http,https}_proxy
	echo '{}' >/run/daemon.json
	# What a killed run left must not start again.
	rm -rf "$cache"/data/{containers,volumes,network}
	dockerd --config-file /run/daemon.json --data-root "$cache/data" --iptables=false --bridge=none \
		--exec-opt native.cgroupdriver=cgroupfs \
		--add-runtime "limited=$here/runc.sh" --default-runtime limited >"$cache/dockerd.log" 2>&1 &
	for _ in $(seq 120); do
		docker info >/dev/null 2>&1 && break
		sleep 0.5
	done
	docker info >/dev/null 2>&1 || {
		tail -20 "$cache/dockerd.log" >&2
		exit 1
	}
	"$@"
}

if [[ $1 == --inside ]]; then
	shift
	inside "$@"
else
	outside "$@"
fi
