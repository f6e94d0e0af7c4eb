package deploy_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// offline runs a program that must not find a cluster.
func offline(t *testing.T, program string, args ...string) ([]byte, error) {
	t.Helper()
	cmd := exec.Command(testenv.Program(t, program), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+filepath.Join(t.TempDir(), "none"))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &stderr)
	}
	return output, err
}

func template(t *testing.T, flags string) ([]byte, error) {
	t.Helper()
	return offline(t, "helm", strings.Fields("template lb chart --namespace edge --kube-version 1.30.0 "+flags)...)
}

func render(t *testing.T, flags string) []runtime.Object {
	t.Helper()
	manifest, err := template(t, flags)
	if err != nil {
		t.Fatal(err)
	}
	return decode(t, manifest)
}

// decode refuses unknown and repeated fields in the kinds that it knows.
func decode(t *testing.T, manifest []byte) (objects []runtime.Object) {
	t.Helper()
	known := runtime.NewScheme()
	if builder := runtime.NewSchemeBuilder(scheme.AddToScheme, v1beta1.AddToScheme); builder.AddToScheme(known) != nil {
		t.Fatal("the scheme does not build")
	}
	decoder := serializer.NewCodecFactory(known, serializer.EnableStrict).UniversalDeserializer()
	for document := range bytes.SplitSeq(manifest, []byte("\n---\n")) {
		object, _, err := decoder.Decode(document, nil, nil)
		if runtime.IsNotRegisteredError(err) {
			object = &unstructured.Unstructured{}
			err = yaml.UnmarshalStrict(document, object)
		}
		if err != nil {
			t.Fatalf("%v in:\n%s", err, document)
		}
		objects = append(objects, object)
	}
	return objects
}

func all[T runtime.Object](objects []runtime.Object) (found []T) {
	for _, object := range objects {
		if typed, ok := object.(T); ok {
			found = append(found, typed)
		}
	}
	return found
}

func one[T runtime.Object](t *testing.T, objects []runtime.Object) T {
	t.Helper()
	found := all[T](objects)
	if len(found) != 1 {
		t.Fatalf("got %d of %T, want one", len(found), *new(T))
	}
	return found[0]
}

func names(objects []runtime.Object) (list []string) {
	for _, object := range objects {
		list = append(list, object.GetObjectKind().GroupVersionKind().Kind+"/"+object.(metav1.Object).GetName())
	}
	slices.Sort(list)
	return list
}

func TestValuesAddObjects(t *testing.T) {
	base := names(render(t, ""))
	const peer = "bgp.peers[0].name=tor,bgp.peers[0].myASN=64513,bgp.peers[0].peerASN=64512,bgp.peers[0].peerAddress=192.0.2.1"
	for values, want := range map[string]string{
		"addresses={192.0.2.10-192.0.2.20}":                      "IPAddressPool/default L2Advertisement/default",
		"addresses={2001:db8::/64},layer2.enabled=false," + peer: "BGPAdvertisement/default BGPPeer/tor IPAddressPool/default",
		"bgp.bfdProfiles[0].name=fast":                           "BFDProfile/fast",
		"plugin.enabled=true,plugin.credentialsSecret=cloud":     "Secret/lb-controller-cloud-config",
		"monitoring.serviceMonitor=true":                         "Service/lb-controller-metrics ServiceMonitor/lb-controller",
		"monitoring.alerts=true,monitoring.labels.release=p":     "PrometheusRule/lb-controller",
		"monitoring.dashboard=true":                              "ConfigMap/lb-controller-dashboard",
		"speaker.cleanup=true,image.pullSecrets={pull}":          "",
		"metallb.crds=true": "CustomResourceDefinition/bfdprofiles.metallb.io CustomResourceDefinition/bgpadvertisements.metallb.io " +
			"CustomResourceDefinition/bgppeers.metallb.io CustomResourceDefinition/communities.metallb.io " +
			"CustomResourceDefinition/ipaddresspools.metallb.io CustomResourceDefinition/l2advertisements.metallb.io",
	} {
		added := slices.DeleteFunc(names(render(t, "--set "+values)), func(name string) bool { return slices.Contains(base, name) })
		if got := strings.Join(added, " "); got != want {
			t.Errorf("--set %s adds %q, want %q", values, got, want)
		}
	}
}

// Helm reads numbers from a file as floats, which tend to come out as 4.2e+09.
func TestPeersKeepLargeNumbers(t *testing.T) {
	peers := all[*v1beta1.BGPPeer](render(t, "-f ../e2e/kind/testdata/bgp-values.yaml"))
	if len(peers) != 2 || peers[0].Spec.MyASN != 4200000001 {
		t.Errorf("got the peers %+v", peers)
	}
}

func TestSchemaRefusesMistakes(t *testing.T) {
	for values, want := range map[string]string{
		"address={192.0.2.1}":      "address",
		"addresses=192.0.2.1":      "array",
		"addresses={$POOL}":        "$POOL",
		"bgp.peers[0].name=tor":    "myASN",
		"bgp.advertisement.pee=a":  "pee",
		"logLevel=loud":            "logLevel",
		"speaker.maxUnavailable=0": "maxUnavailable",
	} {
		if _, err := template(t, "--set "+values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--set %s: got %v, want a refusal that names %s", values, err, want)
		}
	}
}

func TestPodsHaveLeastPrivilege(t *testing.T) {
	for _, flags := range []string{"", "--set plugin.enabled=true", "--set speaker.cleanup=true"} {
		objects := render(t, flags)
		controller := one[*appsv1.Deployment](t, objects).Spec.Template.Spec
		speaker := one[*appsv1.DaemonSet](t, objects).Spec.Template.Spec
		if controller.HostNetwork || !*controller.SecurityContext.RunAsNonRoot || !speaker.HostNetwork {
			t.Errorf("%q: the controller must be non-root, and only the speaker on the host's network", flags)
		}
		checkPod(t, controller, nil)
		checkPod(t, speaker, nodeCapabilities)
	}
}

var nodeCapabilities = []corev1.Capability{"NET_ADMIN", "NET_RAW", "BPF"}

func TestTheRightsForEBPFCanBeLeftOut(t *testing.T) {
	pod := one[*appsv1.DaemonSet](t, render(t, "--set speaker.bpffs= --set speaker.capabilities={NET_ADMIN,NET_RAW}")).Spec.Template.Spec
	checkPod(t, pod, nodeCapabilities[:2])
	if len(pod.Volumes)+len(pod.Containers[0].VolumeMounts) > 0 {
		t.Errorf("the speaker has %v and %v", pod.Volumes, pod.Containers[0].VolumeMounts)
	}
}

func checkPod(t *testing.T, pod corev1.PodSpec, added []corev1.Capability) {
	t.Helper()
	var paths, want []string
	for _, volume := range pod.Volumes {
		if volume.HostPath != nil {
			paths = append(paths, volume.HostPath.Path)
		}
	}
	if slices.Contains(added, "BPF") {
		want = []string{"/sys/fs/bpf"}
	}
	if pod.HostPID || pod.HostIPC || !slices.Equal(paths, want) {
		t.Errorf("%s reaches into the host, and mounts %v", pod.Containers[0].Name, paths)
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		security := container.SecurityContext
		if security.Privileged != nil || *security.AllowPrivilegeEscalation || !*security.ReadOnlyRootFilesystem {
			t.Errorf("%s has %v", container.Name, security)
		}
		if diff := cmp.Diff(&corev1.Capabilities{Add: added, Drop: []corev1.Capability{"ALL"}}, security.Capabilities); diff != "" {
			t.Errorf("capabilities of %s: %s", container.Name, diff)
		}
	}
}

func TestRolesAreNarrow(t *testing.T) {
	objects := render(t, "--set plugin.enabled=true")
	for _, role := range all[*rbacv1.Role](objects) {
		if role.Namespace != "edge" {
			t.Errorf("the Role %s is in %s", role.Name, role.Namespace)
		}
	}
	for _, role := range all[*rbacv1.ClusterRole](objects) {
		for _, rule := range role.Rules {
			if slices.Contains(slices.Concat(rule.APIGroups, rule.Resources, rule.Verbs), "*") ||
				slices.Contains(rule.Resources, "secrets") || slices.Contains(rule.APIGroups, v1beta1.GroupVersion.Group) {
				t.Errorf("%s has, in every namespace, %v", role.Name, rule)
			}
			if role.Name == "lb-controller-speaker" && !slices.Equal(rule.Verbs, []string{"list", "watch"}) {
				t.Errorf("a speaker may do more than watch: %v", rule)
			}
		}
	}
}

func TestKustomizeCanMoveTheInstall(t *testing.T) {
	dir := t.TempDir()
	install, err := os.ReadFile("install.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"install.yaml": string(install),
		"kustomization.yaml": `{resources: [install.yaml], namespace: edge,
  images: [{name: localhost/lb-controller, newName: registry.example.com/lb-controller}]}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	manifest, err := offline(t, "kubectl", "kustomize", dir)
	if err != nil {
		t.Fatal(err)
	}
	one[*appsv1.DaemonSet](t, decode(t, manifest))
	for _, stale := range []string{" lb-system", "localhost/"} {
		if bytes.Contains(manifest, []byte(stale)) {
			t.Errorf("%q is still there", stale)
		}
	}
}
