package kube

import (
	"crypto/sha256"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/gentype"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// Traces is a client of the Traces in one namespace.
type Traces = *gentype.ClientWithList[*v1beta1.Trace, *v1beta1.TraceList]

// Traces takes the namespace, since a command learns it only from what it reads.
func (c *Client) Traces(namespace string) Traces {
	return typed[v1beta1.Trace, v1beta1.TraceList]("traces", c.LoadBalancers.GetClient(), namespace)
}

// TraceNodeLabel is the value of v1beta1.LabelTraceNode for a node.
func TraceNodeLabel(node string) string {
	if len(node) <= validation.LabelValueMaxLength {
		return node
	}
	return fmt.Sprintf("%x", sha256.Sum224([]byte(node)))
}
