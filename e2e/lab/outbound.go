package lab

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AnswerProbes makes a client answer on every port, as a pod does, for scenarios in which pods call out.
func (c Client) AnswerProbes() {
	c.lab.t.Helper()
	host := &Pod{Name: "partner", Client: c}
	c.lab.t.Cleanup(host.Crash)
	c.lab.must(host.answerEverywhere())
	// A pod's redirect would pick any of a client's many addresses.
	c.RunInput(c.lab.t, fmt.Sprintf(`
		insert rule inet responder prerouting meta l4proto tcp dnat ip to %s:%d
		insert rule inet responder prerouting meta l4proto tcp dnat ip6 to [%s]:%[2]d`, c.V4, catchAllPort, c.V6), "nft", "-f", "-")
}

// StartUnreportedPod starts a pod whose kubelet has yet to write its status: it can send, and nothing
// in the cluster knows its address. SetReady ends that. The lab must have its own pod network.
func (l *Lab) StartUnreportedPod(name string, node *Node) *Pod {
	l.t.Helper()
	p := &Pod{Node: node, Client: node.Client, object: podObject(PodSpec{Name: name}, node)}
	p.Name = p.object.Name
	l.pods[p.key()] = p
	var err error
	p.object, err = l.Kube.CoreV1().Pods(p.object.Namespace).Create(context.Background(), p.object, metav1.CreateOptions{})
	l.must(err)
	p.connect()
	l.must(p.answerEverywhere())
	return p
}
