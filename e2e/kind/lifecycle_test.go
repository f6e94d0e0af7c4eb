package kind

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

func install(t *testing.T, _ outside) {
	run(t, "helm", "install", "lb", chart, "-n", namespace, "--create-namespace", "--wait", "--timeout", "2m",
		"--set", "addresses={192.0.2.100-192.0.2.120,2001:db8:1::100-2001:db8:1::120}")
	apply(t, "voip.yaml")
	awaitRollout(t)
	kubectl(t, "rollout status deployment/voip --timeout=%s", patience)
}

// readmeService creates the Service of the README's first screen, and deletes it again.
func readmeService(t *testing.T, host outside) {
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	_, manifest, _ := strings.Cut(string(readme), "```yaml\n")
	manifest, _, _ = strings.Cut(manifest, "```")
	if _, err := try(manifest, "kubectl", "apply", "-f", "-"); err != nil {
		t.Fatal(err)
	}
	apply(t, "sip.yaml")
	defer kubectl(t, "delete service/sip pod/sip --wait=false")

	address := ready(t, "sip")[0]
	host.await(t, "tcp", address, 5060)
	for _, port := range []int{5060, 16384, 30001, 32767} {
		if got := host.await(t, "udp", address, port); got.port != strconv.Itoa(port) {
			t.Errorf("udp/%d reached port %s", port, got.port)
		}
	}
	host.mustBeSilent(t, "udp", address, 32768)
}

func unsafeUpgradesAreRefused(t *testing.T, _ outside) {
	args := []string{"upgrade", "lb", chart, "-n", namespace, "--set", "logLevel=warn"}
	refused(t, `would delete the IPAddressPool "default"`, "", "helm", args...)

	// As after a release that changed the CRD.
	kubectl(t, `patch crd communities.lb-controller.dev --type=json -p `+
		`[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/communities"}]`)
	refused(t, "Helm does not update CRDs", "", "helm", append(args, "--reuse-values")...)

	// The cure that the message gives. The upgrades that follow show that it works.
	crds := run(t, "helm", "show", "crds", chart)
	if _, err := try(crds, "kubectl", "apply", "--server-side", "--force-conflicts", "-f", "-"); err != nil {
		t.Fatal(err)
	}
}

// converseWithAll holds a TCP connection and a UDP stream to each address of both VoIP Services, and several to the direct one.
func converseWithAll(t *testing.T, host outside) (stop func()) {
	var stops []func()
	for _, address := range slices.Concat(ready(t, "voip"), ready(t, "routed")) {
		stops = append(stops, host.converse(t, "tcp", address, 5060), host.converse(t, "udp", address, 30001))
	}
	for _, address := range ready(t, "direct") {
		for range 4 {
			stops = append(stops, host.converse(t, "tcp", address, 9000), host.converse(t, "udp", address, 9009))
		}
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func ourPods(t *testing.T) []string {
	return strings.Fields(kubectl(t, "-n %s get pods -o name", namespace))
}

// awaitGone waits until none of the pods is left, terminating ones included.
func awaitGone(t *testing.T, pods []string) {
	t.Helper()
	testenv.Eventually(t, patience, func() error {
		for _, pod := range ourPods(t) {
			if slices.Contains(pods, pod) {
				return fmt.Errorf("%s is still there", pod)
			}
		}
		return nil
	})
}

func upgradeUnderTraffic(t *testing.T, host outside) {
	old, node := ourPods(t), announcer(t, "voip")
	defer converseWithAll(t, host)()

	upgrade(t, "--set", "logLevel=debug")
	awaitGone(t, old)

	checkNewService(t, host, "after-upgrade")
	if after := announcer(t, "voip"); after != node {
		t.Errorf("the upgrade moved the address from %s to %s", node, after)
	}
}

// checkNewService shows that the controller and the speakers which run now are at work.
func checkNewService(t *testing.T, host outside, name string) {
	t.Helper()
	kubectl(t, "expose deployment voip --name %s --type LoadBalancer --port 80 --target-port 8080", name)
	if got := host.await(t, "tcp", ready(t, name)[0], 80); got.port != "8080" {
		t.Errorf("port 80 of %s reached port %s", name, got.port)
	}
}

func pluginOnMetal(t *testing.T, host outside) {
	old := strings.Fields(kubectl(t, "-n %s get pods -l app.kubernetes.io/component=controller -o name", namespace))
	before := ready(t, "voip")
	defer converseWithAll(t, host)()

	upgrade(t, "--set", "plugin.enabled=true")
	awaitGone(t, old)

	image := kubectl(t, "-n %s get deployment lb-controller -o jsonpath={..containers[0].image}", namespace)
	if !strings.Contains(image, "lb-cloud-controller-manager") {
		t.Errorf("the Deployment runs %s", image)
	}
	checkNewService(t, host, "by-plugin")
	if after := ready(t, "voip"); !slices.Equal(after, before) {
		t.Errorf("the addresses went from %v to %v", before, after)
	}
}

// nodesThatList gives the nodes on which a command prints our name.
func nodesThatList(t *testing.T, command string) []string {
	return slices.DeleteFunc(nodes(t), func(node string) bool {
		return !strings.Contains(run(t, "docker", "exec", node, "sh", "-ec", command), "lb-controller")
	})
}

func nodesWithOurPins(t *testing.T) []string { return nodesThatList(t, "ls /sys/fs/bpf") }

func nodesWithOurTables(t *testing.T) []string {
	return nodesThatList(t, "nft list tables; ls /sys/fs/bpf")
}

func uninstall(t *testing.T, host outside) {
	address := ready(t, "voip")[0]
	if have := nodesWithOurTables(t); len(have) != len(nodes(t)) {
		t.Errorf("before the uninstall only %v have our tables", have)
	}

	checkHealth(t)
	run(t, "helm", "uninstall", "lb", "-n", namespace)
	if have := nodesWithOurTables(t); len(have) > 0 {
		t.Errorf("%v still have our tables", have)
	}
	awaitGone(t, ourPods(t))
	host.mustBeSilent(t, "udp", address, 16384)
	if left := kubectl(t, "get clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings "+
		"-l app.kubernetes.io/name=lb-controller -o name"); left != "" {
		t.Errorf("left behind: %s", left)
	}
	// With the controller gone, a finalizer would hold this for ever.
	kubectl(t, "delete service web --ignore-not-found --timeout=%s", patience)
}

// installWithKustomize follows the uninstall, whose Services must get back what they had.
func installWithKustomize(t *testing.T, host outside) {
	before := ready(t, "voip")
	kubectl(t, "apply -k ../../deploy")
	apply(t, "pool.yaml")
	awaitRollout(t)
	checkNewService(t, host, "after-kustomize")
	if after := checkVoIP(t, host, "voip"); !slices.Equal(after, before) {
		t.Errorf("the addresses went from %v to %v", before, after)
	}
	checkHealth(t)

	kubectl(t, "apply -f ../../deploy/cleanup.yaml")
	awaitRollout(t)
	if have := nodesWithOurTables(t); len(have) > 0 {
		t.Errorf("after cleanup.yaml, %v still have our tables", have)
	}
}
