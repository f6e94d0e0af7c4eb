package cni

import (
	"strings"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// Each enforced policy also opens a TCP port of its own, from this one up, and so shows when it is in force.
const firstMarkerPort uint16 = 7000

// policy is a NetworkPolicy for the backends' pods.
type policy struct {
	name string
	// spec is what follows the marker's rule in the list of ingress rules, and so closes that list.
	// PORTS stands for the Service's ports, and PODS for the pods' CIDR.
	spec     string
	enforced bool
}

const (
	policyName  = "backends"
	fromClients = "{ipBlock: {cidr: 198.51.100.0/24}}"
	fromCluster = "{ipBlock: {cidr: 192.0.2.0/24}}, {ipBlock: {cidr: PODS}}"
	sipAndRTP   = "[{protocol: TCP, port: 5060}, {protocol: UDP, port: 5060}, {protocol: UDP, port: 16384, endPort: 32767}]"
)

var (
	noPolicy     = policy{name: "none"}
	otherClients = policy{"other-clients", "{ports: PORTS, from: [{ipBlock: {cidr: 203.0.113.0/24}}]}]", true}

	policies = []policy{
		noPolicy,
		{"ports", "{ports: PORTS}]", true},
		{"clients", "{ports: PORTS, from: [" + fromClients + "]}]", true},
		{"clients+cluster", "{ports: PORTS, from: [" + fromClients + ", " + fromCluster + "]}]", true},
		{"ports+no-egress", "{ports: PORTS}], policyTypes: [Ingress, Egress]", true},
		{"clients+no-egress", "{ports: PORTS, from: [" + fromClients + "]}], policyTypes: [Ingress, Egress]", true},
		otherClients,
	}
)

func (c *cluster) enforce(p policy, marker uint16) {
	if p == noPolicy {
		return
	}
	c.Applyf(`
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: %s}
spec: {podSelector: {matchLabels: {role: backend}}, ingress: [{ports: [{port: %d}]}, %s}
`, policyName, marker, strings.NewReplacer("PORTS", sipAndRTP, "PODS", c.podCIDR.String()).Replace(p.spec))
	if !p.enforced {
		return
	}
	for _, b := range c.backends {
		c.neighbor.WaitNoAnswer(lab.TCP, b.pod.V4, marker-1)
		c.neighbor.WaitAnswer(lab.TCP, b.pod.V4, marker)
	}
}
