package kernel

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// traces follows a probe through each mode on the guest, and has Ready wait for its IPVS.
func (c *cluster) traces() {
	for service, port := range map[string]string{"sip": "5060/tcp", "media": "20000/udp", "web": "80/tcp"} {
		for _, vip := range c.Addresses(service) {
			// The guest can be slower than a trace waits.
			c.Eventually(func() error {
				out, err := c.CLI("trace", service, "--from", c.Outside.AddrFor(vip).String(), "--port", port)
				if err != nil || !strings.Contains(out, "entered at "+c.guest.Name+", and reached "+service) {
					return errors.Join(err, fmt.Errorf("tracing %s:\n%s", service, out))
				}
				return nil
			})
		}
	}
	c.AddPod("late", c.other)
	c.Apply(`{apiVersion: v1, kind: Service, metadata: {name: late}, spec: {type: LoadBalancer, selector: {app: late}, ports: [{port: 53, protocol: UDP}]}}`)
	testenv.Eventually(c.t, slowly, func() error {
		if !meta.IsStatusConditionTrue(c.Service("late").Status.Conditions, v1beta1.ConditionReady) {
			return errors.New("late is not Ready")
		}
		return nil
	})
	late := c.Addresses("late")[0]
	if table := c.guest.shell("cat /proc/net/ip_vs"); !regexp.MustCompile(fmt.Sprintf(`UDP +%X:0035 .*\n +->`, late.AsSlice())).MatchString(table) {
		c.t.Errorf("late is Ready, and IPVS has no pod for %s:\n%s", late, table)
	}
	// The masquerading comes at the end of kube-proxy's pass, which takes the guest many seconds.
	testenv.Eventually(c.t, slowly, func() error {
		_, err := c.Outside.Probe(lab.UDP, late, 53)
		return err
	})
}
