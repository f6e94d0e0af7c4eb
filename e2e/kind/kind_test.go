// Package kind installs the chart on a real three-node cluster, and checks it from a host
// outside. run.sh makes the cluster and the images.
package kind

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// TestKind is the life of one install, so each scenario builds on those before it.
func TestKind(t *testing.T) {
	cluster, images := os.Getenv("LB_KIND_CLUSTER"), os.Getenv("LB_KIND_IMAGES")
	if cluster == "" {
		t.Skip("needs a kind cluster, which takes minutes to build: run 'make test-kind'")
	}
	archives, err := filepath.Glob(filepath.Join(images, "*.tar"))
	if err != nil {
		t.Fatal(err)
	}
	for _, archive := range archives {
		run(t, "kind", "load", "image-archive", "--name", cluster, archive)
	}
	mountBPFFS(t)
	host := newOutside(t, cluster, filepath.Join(images, "echo-"+runtime.GOARCH+".tar"))
	host.startRouter(t)

	for _, scenario := range []struct {
		name string
		run  func(*testing.T, outside)
	}{
		{"install", install},
		{"readme", readmeService},
		{"layer2", rangeOverLayer2},
		{"bgp", rangeOverBGP},
		{"ports-per-pod", portsPerPod},
		{"node-addresses", nodeAddresses},
		{"direct", directForwarding},
		{"no-bpffs", withoutBPFFS},
		{"metallb", metalLBObjects},
		{"metrics", metricsAreServed},
		{"tenant", tenantCannotWritePlans},
		{"own-node", speakerWritesOnlyItsOwn},
		{"unsafe-upgrade", unsafeUpgradesAreRefused},
		{"upgrade", upgradeUnderTraffic},
		{"plugin", pluginOnMetal},
		{"killed-node", killedNode},
		{"uninstall", uninstall},
		{"kustomize", installWithKustomize},
	} {
		passed := t.Run(scenario.name, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					describe(t)
				}
			}()
			scenario.run(t, host)
		})
		if !passed && scenario.name == "install" {
			return
		}
	}
}

// apply creates the objects of a file in testdata, whose images have the chart's version.
func apply(t *testing.T, file string) {
	t.Helper()
	manifest, err := os.ReadFile(filepath.Join("testdata", file))
	if err != nil {
		t.Fatal(err)
	}
	_, version, _ := strings.Cut(run(t, "grep", "^appVersion:", chart+"/Chart.yaml"), " ")
	if _, err := try(strings.ReplaceAll(string(manifest), ":VERSION", ":"+version), "kubectl", "apply", "-f", "-"); err != nil {
		t.Fatal(err)
	}
}

func rangeOverLayer2(t *testing.T, host outside) {
	for _, address := range checkVoIP(t, host, "voip") {
		neighbour := host.ip(t, "neighbour", "show", address)
		if mac := macOf(t, announcer(t, "voip")); !strings.Contains(neighbour, mac) {
			t.Errorf("the neighbour entry is %q; want the announcing node's %s", neighbour, mac)
		}
	}
}

func macOf(t *testing.T, node string) string {
	return run(t, "docker", "exec", node, "cat", "/sys/class/net/eth0/address")
}

func rangeOverBGP(t *testing.T, host outside) {
	upgrade(t, "-f", "testdata/bgp-values.yaml")
	apply(t, "routed.yaml")
	for _, address := range checkVoIP(t, host, "routed") {
		family := "-4"
		if strings.Contains(address, ":") {
			family = "-6"
		}
		if route := host.ip(t, family, "route", "show", address); !strings.Contains(route, "proto bird") {
			t.Errorf("the router has %q for %s; want a route from BGP", route, address)
		}
	}
	// Both Services are now pinned to the first pod's node, so killing that one moves both.
	kubectl(t, "scale deployment/voip --replicas 2")
	kubectl(t, "rollout status deployment/voip --timeout=%s", patience)
}

// checkVoIP checks a dual-stack Service with SIP on both protocols and an RTP range, and returns its addresses.
func checkVoIP(t *testing.T, host outside, service string) []string {
	t.Helper()
	addresses := ready(t, service)
	if len(addresses) != 2 {
		t.Fatalf("%s has the addresses %v; want one of each family", service, addresses)
	}
	for _, address := range addresses {
		first := host.await(t, "tcp", address, 5060)
		for _, port := range []int{5060, 16384, 30001, 32767} {
			got := host.await(t, "udp", address, port)
			if got.pod != first.pod || got.port != strconv.Itoa(port) {
				t.Errorf("%s udp/%d reached port %s of %s; tcp/5060 reached %s", address, port, got.port, got.pod, first.pod)
			}
			if got.client != outside4 && got.client != outside6 {
				t.Errorf("%s udp/%d: with the Local policy the pod saw the client as %s", address, port, got.client)
			}
		}
		// The pod listens on these too.
		host.mustBeSilent(t, "udp", address, 16383)
		host.mustBeSilent(t, "udp", address, 32768)
		host.mustBeSilent(t, "tcp", address, 16384)
	}
	return addresses
}

func portsPerPod(t *testing.T, host outside) {
	apply(t, "game.yaml")
	kubectl(t, "rollout status statefulset/game --timeout=%s", patience)
	address := ready(t, "game")[0]
	for ordinal := range 3 {
		first, last := 7000+10*ordinal, 7009+10*ordinal
		for _, port := range []int{first, last} {
			got := host.await(t, "udp", address, port)
			if want := fmt.Sprint("game-", ordinal); got.pod != want {
				t.Errorf("port %d reached %s, want %s", port, got.pod, want)
			}
			for _, want := range []string{"LB_ADDRESS=" + address, fmt.Sprint("LB_PORT_FIRST=", first), fmt.Sprint("LB_PORT_LAST=", last)} {
				if !slices.Contains(got.env, want) {
					t.Errorf("the init container of %s read %v, without %s", got.pod, got.env, want)
				}
			}
		}
	}
}

func nodeAddresses(t *testing.T, host outside) {
	apply(t, "web.yaml")
	ready(t, "web")
	addresses := strings.Fields(kubectl(t, `get nodes -o jsonpath={.items[*].status.addresses[?(@.type=="InternalIP")].address}`))
	if len(addresses) != 6 {
		t.Fatalf("three dual-stack nodes have the addresses %v", addresses)
	}
	for _, address := range addresses {
		if got := host.await(t, "tcp", address, 80); got.port != "8080" {
			t.Errorf("port 80 of %s reached port %s", address, got.port)
		}
		kubelet, err := host.dial("tcp", address, 10250)
		if err != nil {
			t.Errorf("the node's own port is no longer open: %v", err)
			continue
		}
		kubelet.Close()
	}
}

// directForwarding has connections spread over pods on several nodes, so some cross from the entry to another.
func directForwarding(t *testing.T, host outside) {
	apply(t, "direct.yaml")
	for _, address := range ready(t, "direct") {
		for protocol, port := range map[string]int{"tcp": 9000, "udp": 9009} {
			pods := map[string]bool{}
			for range 24 {
				got := host.await(t, protocol, address, port)
				if pods[got.pod] = true; got.client != outside4 && got.client != outside6 {
					t.Fatalf("%s %s/%d: %s saw the client as %s", address, protocol, port, got.pod, got.client)
				}
			}
			if len(pods) != 2 {
				t.Errorf("%s %s/%d reached only %v", address, protocol, port, pods)
			}
		}
	}
	if pinned := nodesWithOurPins(t); len(pinned) != len(nodes(t)) {
		t.Errorf("only %v have pinned the programs", pinned)
	}
	checkHealth(t)
}

// mountBPFFS does what systemd does on a machine, but not in a container.
func mountBPFFS(t *testing.T) {
	for _, node := range nodes(t) {
		run(t, "docker", "exec", node, "sh", "-c", "mountpoint -q /sys/fs/bpf || mount -t bpf bpf /sys/fs/bpf")
	}
}

// withoutBPFFS takes the bpffs from the nodes, whose speakers must start and serve all the same.
func withoutBPFFS(t *testing.T, host outside) {
	upgrade(t, "--set", "speaker.cleanup=true")
	for _, node := range nodes(t) {
		run(t, "docker", "exec", node, "umount", "/sys/fs/bpf")
	}
	upgrade(t, "--set", "speaker.cleanup=false")
	testenv.Eventually(t, patience, func() error {
		if warnings := strings.Count(logs(), "no bpffs"); warnings != len(nodes(t)) {
			return fmt.Errorf("%d speakers warn of it", warnings)
		}
		return nil
	})
	for _, address := range ready(t, "direct") {
		for range 12 {
			if got := host.await(t, "tcp", address, 9000); got.client != outside4 && got.client != outside6 {
				t.Fatalf("%s: %s saw the client as %s", address, got.pod, got.client)
			}
		}
	}
	mountBPFFS(t)
	kubectl(t, "-n %s rollout restart daemonset/lb-controller-speaker", namespace)
	awaitRollout(t)
}

func metalLBObjects(t *testing.T, host outside) {
	upgrade(t, "--set", "metallb.crds=true")
	kubectl(t, "wait --for=condition=Established crd -l app.kubernetes.io/name=lb-controller")
	apply(t, "metallb.yaml")
	if addresses := ready(t, "inherited"); !slices.Equal(addresses, []string{"192.0.2.150"}) {
		t.Fatalf("got the addresses %v, want the one of MetalLB's pool", addresses)
	}
	host.await(t, "tcp", "192.0.2.150", 80)
}

// metricsAreServed scrapes the pods for every metric that the alerts and the dashboard use. Some take a fault.
func metricsAreServed(t *testing.T, host outside) {
	apply(t, "broken.yaml")
	defer kubectl(t, "delete -f testdata/broken.yaml")
	deaf, closed := ready(t, "deaf")[0], ready(t, "closed")[0]
	used := strings.Fields(run(t, "grep", "-ohE", `lb_controller_\w+`, chart+"/files/alerts.yaml", chart+"/files/dashboard.json"))
	slices.Sort(used)
	missing := slices.Compact(used)
	testenv.Eventually(t, patience, func() error {
		host.mustBeSilent(t, "tcp", deaf, 1234)
		host.mustBeSilent(t, "tcp", closed, 8080)
		served := scrape(t)
		missing = slices.DeleteFunc(missing, func(name string) bool { return regexp.MustCompile(`(?m)^` + name + `[ {]`).MatchString(served) })
		if len(missing) > 0 {
			return fmt.Errorf("no pod serves %v", missing)
		}
		return nil
	})
}

func scrape(t *testing.T) string {
	var served strings.Builder
	for component, port := range map[string]int{"controller": 7958, "speaker": 7957} {
		pods := kubectl(t, "-n %s get pods -l app.kubernetes.io/component=%s -o jsonpath={.items[*].metadata.name}", namespace, component)
		for pod := range strings.FieldsSeq(pods) {
			served.WriteString(kubectl(t, "get --raw /api/v1/namespaces/%s/pods/%s:%d/proxy/metrics", namespace, pod, port))
		}
	}
	return served.String()
}

func killedNode(t *testing.T, host outside) {
	addresses := slices.Concat(ready(t, "voip"), ready(t, "routed"))
	victim := announcer(t, "voip")
	if other := announcer(t, "routed"); other != victim {
		t.Errorf("one of the Services has left the first pod's node: they are on %s and %s", victim, other)
	}
	checkHealth(t)
	run(t, "docker", "kill", victim)
	// What remains must not wait for the dead node.
	defer func() {
		kubectl(t, "delete node %s", victim)
		kubectl(t, "delete pods -A --field-selector spec.nodeName=%s --force", victim)
	}()

	for _, address := range addresses {
		host.await(t, "udp", address, 16384)
		host.await(t, "tcp", address, 5060)
	}
	testenv.Eventually(t, patience, func() error {
		if node := announcer(t, "voip"); node == victim || node == "" {
			return fmt.Errorf("the LoadBalancer names the node %q", node)
		}
		return nil
	})
	if after := slices.Concat(ready(t, "voip"), ready(t, "routed")); !slices.Equal(after, addresses) {
		t.Errorf("the addresses went from %v to %v", addresses, after)
	}
}
