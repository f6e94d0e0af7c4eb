#!/bin/sh
# runc, with CAP_BPF in place of CAP_SYS_RESOURCE for privileged containers. Debian's Docker 20.10 gives
# them no capability of Linux 5.8 or later, and the speaker needs that one. It does ask for
# CAP_SYS_RESOURCE, and runc fails where the machine itself lacks it. No node needs it.
previous=
for argument; do
	case $previous in
	--bundle) sed -i 's/"CAP_SYS_RESOURCE",/"CAP_BPF",/g' "$argument/config.json" ;;
	--process) sed -i 's/"CAP_SYS_RESOURCE",/"CAP_BPF",/g' "$argument" ;;
	esac
	previous=$argument
done
exec runc "$@"
