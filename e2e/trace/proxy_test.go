package trace

import (
	"errors"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestReadyWaitsForTheProxy(t *testing.T) {
	for _, mode := range []lab.ProxyMode{lab.NFTables, lab.IPTables} {
		t.Run(string(mode), func(t *testing.T) {
			c := start(t, lab.Options{Proxy: mode})
			c.forbidLeaks()
			c.serve("proxy-first", lab.PodSpec{})
			c.Outside.WaitAnswer(lab.TCP, c.WaitReady("proxy-first")[0], port)

			c.Nodes[0].KubeProxy.Freeze()
			c.serve("proxy-far", lab.PodSpec{Node: c.Nodes[1]}, "loadBalancerSourceRanges: [198.51.100.64/26, '2001:db8:2::/64']")
			c.serve("proxy-local", lab.PodSpec{}, "externalTrafficPolicy: Local")
			c.serve("nat-beside", lab.PodSpec{})
			c.WaitReady("nat-beside")
			names := []string{"proxy-far", "proxy-local"}
			c.Consistently(time.Second, func() error {
				for _, name := range names {
					if meta.IsStatusConditionTrue(c.Service(name).Status.Conditions, v1beta1.ConditionReady) {
						return errors.New(name + " is Ready while the proxy has no rule for it")
					}
				}
				return nil
			})
			if mode == lab.NFTables {
				c.WaitCondition("proxy-far", v1beta1.ConditionDegraded, true, "ProxyNotForwarding", "node-1")
				if r, last := c.trace("proxy-far", c.Outside.V4, lab.TCP); r.GotThrough || !strings.Contains(last.Message+last.Cure, "kube-proxy") {
					t.Errorf("got\n%s", r)
				}
			}

			c.Nodes[0].KubeProxy.Thaw()
			for _, name := range names {
				for _, address := range c.WaitReady(name) {
					c.Outside.Answers(lab.UDP, address, port) // One datagram, which nothing sends again.
				}
			}
		})
	}
}
