// Package controller_test holds the scenarios that concern the controller alone:
// leadership, restores, and writes that fail or are undone.
package controller_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// start runs the controller with no speakers.
func start(t *testing.T) *lab.Lab {
	l := lab.Start(t, lab.Options{Nodes: 1, Proxy: lab.NoProxy, Manual: true})
	l.Apply(lab.Layer2)
	l.Controller.Start()
	return l
}

func service(name, annotations string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {%s}},
  spec: {type: LoadBalancer, selector: {app: %[1]s}, ports: [{port: 8000}]}}`, name, annotations)
}

// allocate creates a Service and returns its address.
func allocate(l *lab.Lab, name, annotations string) netip.Addr {
	l.Apply(service(name, annotations))
	l.WaitCondition(name, "Allocated", true, "")
	return l.Addresses(name)[0]
}
