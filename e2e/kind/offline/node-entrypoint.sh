#!/bin/bash
# Starts a node without letting systemd or kubelet write sysctls that the whole machine shares.
set -euo pipefail

for dir in kernel vm fs; do
	mount --bind -o ro /proc/sys/$dir /proc/sys/$dir
done

# kubelet insists on these values, so it is shown files that have them.
mkdir -p /kind/sysctls
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	name=${setting%=*}
	file=/kind/sysctls/${name//\//.}
	echo "${setting#*=}" >"$file"
	[[ ! -e /proc/sys/$name ]] || mount --bind "$file" "/proc/sys/$name"
done

exec /usr/local/bin/entrypoint "$@"
