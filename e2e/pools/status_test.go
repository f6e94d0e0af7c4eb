package pools_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func run(t *testing.T, l *lab.Lab, args ...string) string {
	t.Helper()
	out, err := l.CLI(args...)
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, out)
	}
	return out
}

// shows checks that each pattern matches some line. A space in a pattern stands for any number.
func shows(t *testing.T, out string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", " +")).MatchString(out) {
			t.Errorf("no line matches %q in:\n%s", pattern, out)
		}
	}
}

func TestStatusSaysWhatServesWhereAndWhyNot(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(lab.Layer2)
	l.Apply(lab.BGP)
	applyPool(l, "broken", "addresses: [192.0.2.20-192.0.2.10]")
	service{key: "lonely", pool: "routed", ports: rtp}.apply(l)
	vip := service{key: "pbx", pool: "lan", ports: rtp}.serve(l)
	node := l.WaitAnswerer(vip)
	l.WaitCondition("lonely", "Announced", false, "NoEndpoints")
	l.Eventually(func() error {
		if out := run(t, l, "status"); strings.Count(out, "router Established") != 2 {
			return fmt.Errorf("the sessions are not up:\n%s", out)
		}
		return nil
	})

	shows(t, run(t, l, "status"),
		`^lan 192.0.2.200-192.0.2.249,\S+ 1 of 50 0 of 256 1$`,
		`^default/pbx 192.0.2.200 80/tcp,10000-10099/udp Accept `+node.Name+` Ready$`,
		`^default/lonely 203.0.113.10 .* NoEndpoints$`,
		`^`+node.Name+` Running 1 router Established$`,
		`IPAddressPool broken: .* is reversed`, `Service default/lonely: Announced is false`)
	shows(t, run(t, l, "status", "pbx", "--wait"), `^Pool: lan$`, `^Accepted True Accept`, `^Ready True`, `^pbx 10\.244\.\S+ node-\d Ready`)

	var one struct {
		Ready           bool
		Reason, Problem string
	}
	if err := json.Unmarshal([]byte(run(t, l, "status", "default/lonely", "-o", "json")), &one); err != nil || one.Ready || one.Reason != "NoEndpoints" || one.Problem == "" {
		t.Errorf("got %+v, %v", one, err)
	}
	if out, err := l.CLI("status", "lonely", "--wait", "--timeout=1s"); err == nil || !strings.Contains(out, "gave up waiting") {
		t.Errorf("waiting for a Service with no pod gave %v:\n%s", err, out)
	}

	if err := os.Symlink(lab.Binary(), filepath.Join(l.Dir, "kubectl-lb")); err != nil {
		t.Fatal(err)
	}
	kubectl := l.Control.Command(testenv.Program(t, "kubectl"), "lb", "status", "-n", "default", "svc/pbx")
	kubectl.Env = append(os.Environ(), "PATH="+l.Dir+":"+os.Getenv("PATH"), "KUBECONFIG="+l.Kubeconfig("admin"))
	out, err := kubectl.CombinedOutput()
	if err != nil {
		t.Errorf("kubectl lb: %v", err)
	}
	shows(t, string(out), `^Address: 192.0.2.200$`)

	l.Controller.Stop()
	l.Eventually(func() error {
		if out := run(t, l, "status", "pbx"); !strings.Contains(out, "No controller is running") {
			return fmt.Errorf("the controller is not missed:\n%s", out)
		}
		return nil
	})
}

// tenantKubeconfig is for an account that may only get the Service "rtp".
func tenantKubeconfig(t *testing.T, l *lab.Lab) string {
	l.Apply(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: rtp},
 rules: [{apiGroups: [""], resources: [services], resourceNames: [rtp], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: rtp},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rtp}, subjects: [{kind: User, name: tenant}]}`)
	config, err := clientcmd.LoadFromFile(l.Kubeconfig("admin"))
	if err != nil {
		t.Fatal(err)
	}
	for _, user := range config.AuthInfos {
		user.Impersonate = "tenant"
	}
	path := filepath.Join(l.Dir, "tenant.kubeconfig")
	if err := clientcmd.WriteToFile(*config, path); err != nil {
		t.Fatal(err)
	}
	l.Eventually(func() error {
		_, err := l.TryKubectl("auth", "can-i", "get", "services/rtp", "--as=tenant")
		return err
	})
	return path
}

func TestInitContainerLearnsItsAddressAndPorts(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(lab.Layer2)
	tenant, file := "--kubeconfig="+tenantKubeconfig(t, l), filepath.Join(l.Dir, "lb.env")
	container := l.Process(l.Control, "init", lab.Binary(), "status", "rtp", "-o", "env", "--wait", "--pod", "rtp-1", "--output-file", file, tenant)
	container.MayExit = true
	container.Start()
	l.Eventually(func() error {
		if !strings.Contains(container.Log(), "There is no Service") {
			return fmt.Errorf("it does not wait: %s", container.Log())
		}
		return nil
	})

	service{key: "rtp", ports: "10000-10299/udp, auto->8000/tcp", annotations: `lb-controller.dev/ports-per-pod: "100"`}.apply(l)
	code := container.Wait()
	env, err := os.ReadFile(file)
	if code != 0 || err != nil {
		t.Fatalf("exit code %d, %v: %s", code, err, container.Log())
	}
	shows(t, string(env), "^LB_ADDRESS=192.0.2.200$", "^LB_PORT_FIRST=10100$", "^LB_PORT_LAST=10199$", "^LB_PORT_8000_TCP=20000$")

	l.AddPod("rtp-0", l.Nodes[0])
	l.AddPod("rtp-1", l.Nodes[1])
	vip := l.WaitReady("rtp")[0]
	comesToReach(l, lab.UDP, vip, 10100, "rtp-1")
	comesToReach(l, lab.UDP, vip, 10099, "rtp-0")
	reaches(t, l, lab.UDP, vip, 10199, "rtp-1")
	shows(t, run(t, l, "status", "rtp", tenant), `^State: Ready$`, `^Ports: 80/tcp, 20000/tcp, 10000-10299/udp$`, "you may not list LoadBalancers")
}
