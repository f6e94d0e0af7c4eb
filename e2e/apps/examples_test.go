package apps

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestEveryExampleBecomesReady(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	dmz := l.AddSecondNetwork(l.Nodes...)
	l.Kubectl("apply", "--validate=strict", "-f", "examples")
	t.Cleanup(func() { l.Kubectl("delete", "deployments,statefulsets", "--all", "--wait=false") })
	services, err := lab.List[corev1.Service](l, "services")
	if err != nil {
		t.Fatal(err)
	}
	if files, _ := filepath.Glob(filepath.Join(lab.Root(), "examples/*.yaml")); len(services) < len(files)-2 {
		t.Fatalf("%d files gave %d Services", len(files), len(services))
	}
	for i, service := range services {
		if service.Name == "kubernetes" {
			continue
		}
		template, replicas := workload(t, l, service.Name)
		for ordinal := range replicas {
			l.StartPod(lab.PodSpec{Name: fmt.Sprint(service.Name, "-", ordinal), Node: l.Nodes[(i+ordinal)%3], Labels: template.Labels})
		}
		address := l.WaitReady(service.Name)[0]
		if warning := meta.FindStatusCondition(l.Service(service.Name).Status.Conditions, "Degraded"); warning != nil {
			t.Errorf("%s: %s", service.Name, warning.Message)
		}
		client := l.LAN
		if lab.SecondNet.V4.Contains(address) {
			client = dmz.Far
		} else if slices.Contains(service.Spec.LoadBalancerSourceRanges, lab.OutsideNet.V4.String()) {
			client = l.Outside
		}
		for _, listener := range l.LoadBalancer(service.Name).Spec.Listeners {
			protocol := lab.TCP
			if listener.Protocol == "UDP" {
				protocol = lab.UDP
			}
			last := listener.EndPort
			if listener.SameTarget {
				last = listener.Port + uint16(replicas-1)
			}
			for _, port := range []uint16{listener.Port, last} {
				if pod := client.WaitAnswer(protocol, address, port).Pod; !strings.HasPrefix(pod, service.Name+"-") {
					t.Errorf("port %d of %s reached %s", port, service.Name, pod)
				}
			}
		}
	}
}

// These examples' servers are installed here, so their own scripts can run.
func TestExampleServersWork(t *testing.T) {
	l := lab.Start(t, lab.Options{Programs: []string{"sipp", "vsftpd", "curl", "turnserver", "turnutils_uclient", "turnutils_peer"}})
	l.ApplyFiles("examples/*.yaml")

	sip := runExample(t, l, "sip", 5060, 2)
	for i, transport := range transports {
		c := newCall(l, l.Outside.From(i), transport, sip)
		if err := c.place(); err != nil {
			t.Fatal(err)
		}
		if echoes := spokenBy(c.caller.V4.String(), c.heard()); len(echoes) != rtpPackets || echoes[0].From.Addr() != sip {
			t.Errorf("the %s call heard %d of its %d packets back from %s", transport, len(echoes), rtpPackets, sip)
		}
	}

	ftp := runExample(t, l, "ftp", 21, 1)
	if out := l.LAN.Run(t, "curl", append(curlArgs(l.LAN, ftp), fmt.Sprintf("ftp://%s/hello", ftp))...); !strings.HasPrefix(out, "Hello from ftp-") {
		t.Errorf("downloaded %q", out)
	}

	wantRelayOnBothPods(t, l, []netip.Addr{runExample(t, l, "turn", 3478, 2)}, 1000)
}

func workload(t *testing.T, l *lab.Lab, name string) (template corev1.PodTemplateSpec, replicas int) {
	t.Helper()
	// A StatefulSet has these two fields as a Deployment has.
	object, err := lab.Get[appsv1.Deployment](l, "deployments", name)
	if err != nil {
		object, err = lab.Get[appsv1.Deployment](l, "statefulsets", name)
	}
	if err != nil {
		t.Fatal(err)
	}
	return object.Spec.Template, int(*object.Spec.Replicas)
}

// runExample runs a workload's script in each of its pods, less the first line, which installs the server.
func runExample(t *testing.T, l *lab.Lab, name string, port, sockets int) netip.Addr {
	t.Helper()
	template, replicas := workload(t, l, name)
	container := template.Spec.Containers[0]
	_, script, _ := strings.Cut(container.Args[0], "\n")
	var pods []*lab.Pod
	for ordinal := range replicas {
		pod := server(l, fmt.Sprint(name, "-", ordinal), l.Nodes[ordinal])
		process := l.Process(pod.Namespace, pod.Name, "sh", "-ec", script)
		process.Dir = filepath.Dir(l.WriteFile(pod.Name+"/.keep", ""))
		process.Env = []string{"HOSTNAME=" + pod.Name, "POD_IP=" + pod.V4.String(), "TURN_USER=u:p"}
		for _, variable := range container.Env {
			if variable.ValueFrom == nil {
				process.Env = append(process.Env, variable.Name+"="+variable.Value)
			}
		}
		process.Start()
		waitListening(t, l, pod, port, sockets)
		pods = append(pods, pod)
	}
	serve(l, name, pods...)
	return l.Addresses(name)[0]
}
