#!/bin/sh
# runc, less CAP_SYS_RESOURCE. Docker asks for every capability for a privileged
# container, and runc fails where the machine itself lacks this one. No node needs it.
previous=
for argument; do
	case $previous in
	--bundle) sed -i 's/"CAP_SYS_RESOURCE",//g' "$argument/config.json" ;;
	--process) sed -i 's/"CAP_SYS_RESOURCE",//g' "$argument" ;;
	esac
	previous=$argument
done
exec runc "$@"
