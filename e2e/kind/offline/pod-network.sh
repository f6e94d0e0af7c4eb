#!/usr/bin/env bash
# Does once what kind's own CNI agent does: a ptp network on each node, routes between
# the nodes, and masquerading for what leaves the cluster.
set -euo pipefail

kubectl wait nodes --all --for=jsonpath='{.spec.podCIDRs[1]}' --timeout=120s >/dev/null
nodes=$(kubectl get nodes -o jsonpath='{range .items[*]}{.metadata.name} {.spec.podCIDRs[*]} {.status.addresses[?(@.type=="InternalIP")].address}{"\n"}{end}')

while read -r node pods4 pods6 _; do
	{
		while read -r other other_pods4 other_pods6 address4 address6; do
			[[ $other == "$node" ]] && continue
			echo "ip route replace $other_pods4 via $address4"
			echo "ip route replace $other_pods6 via $address6"
		done <<<"$nodes"
		# Written in place: containerd 1.6 misses a file that is moved in.
		cat <<-END
			nft -f - <<'RULES'
			table inet pod-network {
				chain postrouting {
					type nat hook postrouting priority srcnat
					ip saddr $pods4 ip daddr != 10.244.0.0/16 masquerade
					ip6 saddr $pods6 ip6 daddr != fd00:10:244::/56 masquerade
				}
			}
			RULES
			cat >/etc/cni/net.d/10-ptp.conflist <<'CONFIG'
			{"cniVersion": "0.3.1", "name": "pods", "plugins": [{
				"type": "ptp",
				"ipam": {
					"type": "host-local",
					"dataDir": "/run/cni-ipam-state",
					"ranges": [[{"subnet": "$pods4"}], [{"subnet": "$pods6"}]],
					"routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]
				}
			}]}
			CONFIG
		END
	} | docker exec -i "$node" sh -e
done <<<"$nodes"
