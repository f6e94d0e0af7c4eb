package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// product is a load balancer controller under measurement.
type product interface {
	fmt.Stringer
	// install sets l.Controller and each node's Speaker, and starts nothing.
	install(t lab.T, l *lab.Lab)
	// configure applies objects that are written in our API group.
	configure(l *lab.Lab, manifest string)
	// records are the resources in which it keeps what it has done.
	records() []string
}

// startLab builds a lab with a product installed, and not yet running.
func startLab(t lab.T, p product, options lab.Options) *lab.Lab {
	options.Manual = true
	l := lab.Start(t, options)
	p.install(t, l)
	return l
}

func processes(l *lab.Lab) []*lab.Process {
	all := []*lab.Process{l.Controller}
	for _, node := range l.Nodes {
		all = append(all, node.Speaker)
	}
	return all
}

func startAll(l *lab.Lab) {
	for _, process := range processes(l) {
		process.Start()
	}
}

type ours struct{}

func (ours) String() string                        { return "lb-controller" }
func (ours) install(lab.T, *lab.Lab)               {}
func (ours) configure(l *lab.Lab, manifest string) { l.Apply(manifest) }
func (ours) records() []string                     { return []string{"loadbalancers", "speakers"} }

// metalLB runs with its native BGP speaker, and without its webhook.
type metalLB struct{ dir string }

func (metalLB) String() string { return "MetalLB" }

func (metalLB) records() []string { return []string{"servicebgpstatuses.metallb.io"} }

func (m metalLB) install(t lab.T, l *lab.Lab) {
	definitions, _ := filepath.Glob(filepath.Join(m.dir, "crds", "*.yaml"))
	if len(definitions) == 0 {
		t.Fatalf("%s has no crds/*.yaml", m.dir)
	}
	for _, path := range definitions {
		text, err := os.ReadFile(path)
		must(t, err)
		l.Apply(string(text))
	}
	keyDir := filepath.Dir(l.WriteFile("memberlist/secretkey", "0123456789abcdef"))

	// Each of its processes looks up a Pod of its own, and the speakers find each other by those.
	process := func(ns *testenv.Namespace, pod, program, user string, args ...string) *lab.Process {
		l.Applyf("{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s, labels: {metallb: %s}}, spec: {containers: [{name: c, image: none}]}}",
			pod, lab.Namespace, program)
		p := l.Process(ns, pod, filepath.Join(m.dir, program), slices.Concat([]string{"--namespace", lab.Namespace, "--pod-name", pod, "--port=0"}, args)...)
		p.Env = []string{"KUBECONFIG=" + l.Kubeconfig(user), "METALLB_BGP_TYPE=native"}
		// It ends when the API server is away at its start.
		p.MayExit = true
		return p
	}
	l.Controller = process(l.Control, "metallb-controller", "controller", "controller", "--webhook-mode=disabled", "--disable-cert-rotation")
	for _, node := range l.Nodes {
		pod := "metallb-" + node.Name
		node.Speaker = process(node.Namespace, pod, "speaker", "speaker", "--node-name", node.Name,
			"--ml-bindaddr", node.V4.String(), "--ml-bindport=7946", "--ml-labels=metallb=speaker", "--ml-secret-key-path", keyDir)
		l.Patch("pods", lab.Namespace+"/"+pod, fmt.Sprintf("{status: {podIP: %s}}", node.V4), "status")
	}
}

func (metalLB) configure(l *lab.Lab, manifest string) {
	l.Apply(strings.NewReplacer(
		"lb-controller.dev/v1beta1\nkind: BGPPeer", "metallb.io/v1beta2\nkind: BGPPeer",
		"lb-controller.dev/v1beta1", "metallb.io/v1beta1",
		"metadata: {", "metadata: {namespace: "+lab.Namespace+", ",
	).Replace(manifest))
}
