// Package forwarding tests the data path beside kube-proxy, with the real binaries. The rules
// alone are tested in internal/dataplane.
package forwarding

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func eachProxy(t *testing.T, scenario func(*testing.T, *lab.Lab)) {
	for _, mode := range []lab.ProxyMode{lab.NFTables, lab.IPTables} {
		t.Run(string(mode), func(t *testing.T) {
			l := lab.Start(t, lab.Options{Proxy: mode})
			l.Apply(lab.Layer2)
			scenario(t, l)
		})
	}
}

// service is a dual-stack Service with port 5060 on TCP and UDP. Annotations are "key=value", without our prefix.
func service(name, kind string, annotations ...string) string {
	var pairs []string
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, "=")
		pairs = append(pairs, fmt.Sprintf("lb-controller.dev/%s: %q", key, value))
	}
	return fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: %s, annotations: {%s}}
spec:
  type: %s
  ipFamilyPolicy: RequireDualStack
  selector: {app: %[1]s}
  ports: [{name: tcp, port: 5060}, {name: udp, port: 5060, protocol: UDP}]
`, name, strings.Join(pairs, ", "), kind)
}

func balancer(name string, annotations ...string) string {
	return service(name, "LoadBalancer", annotations...)
}

func ask(t *testing.T, flow *lab.Flow) lab.Answer {
	t.Helper()
	answer, err := flow.Ask()
	if err != nil {
		t.Fatalf("from %v to %v: %v", flow.LocalAddr(), flow.RemoteAddr(), err)
	}
	return answer
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
