package controller_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

const autoPort = "lb-controller.dev/sharing-key: games, lb-controller.dev/ports: auto->8000/tcp"

// backUp gives the LoadBalancers as a backup tool restores them: with no UID and no status.
func backUp(t *testing.T, l *lab.Lab) string {
	stored, err := lab.List[v1beta1.LoadBalancer](l, "loadbalancers")
	if err != nil {
		t.Fatal(err)
	}
	var documents []string
	for _, lb := range stored {
		text, err := yaml.Marshal(v1beta1.LoadBalancer{TypeMeta: lb.TypeMeta, ObjectMeta: metav1.ObjectMeta{Name: lb.Name}, Spec: lb.Spec})
		if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, string(text))
	}
	return strings.Join(documents, "---\n")
}

func holdings(l *lab.Lab, services map[string]string) map[string]string {
	held := map[string]string{}
	for name := range services {
		l.WaitCondition(name, "Allocated", true, "")
		held[name] = fmt.Sprint(l.Addresses(name), l.Service(name).Annotations[v1beta1.AnnotationAssignedPorts])
	}
	return held
}

func TestRestoreIntoAnEmptyClusterKeepsAddressesAndPorts(t *testing.T) {
	services := map[string]string{"z": "", "v": autoPort, "x": autoPort, "w": "lb-controller.dev/ports: 1000-1999/udp"}
	var backup string
	var before map[string]string
	t.Run("back up", func(t *testing.T) {
		l := start(t)
		// Gaps, so that allocating afresh cannot give the same by luck.
		allocate(l, "gone", "")
		allocate(l, "gone-too", autoPort)
		for _, name := range []string{"z", "v", "x", "w"} {
			allocate(l, name, services[name])
		}
		for _, name := range []string{"gone", "gone-too"} {
			l.Delete("services", name)
			l.WaitGone("loadbalancers", "default."+name)
		}
		backup, before = backUp(t, l), holdings(l, services)
	})
	if backup == "" {
		t.Skip("there is no backup")
	}

	for _, running := range []bool{false, true} {
		t.Run(fmt.Sprintf("controller running %v", running), func(t *testing.T) {
			l := lab.Start(t, lab.Options{Nodes: 1, Proxy: lab.NoProxy, Manual: true})
			l.Apply(lab.Layer2)
			if running {
				l.Controller.Start()
				allocate(l, "first", "")
			}
			l.Apply(backup)
			if running {
				// The restored plans must keep their addresses from a Service that comes before their own.
				allocate(l, "newcomer", "")
			}
			for name, annotations := range services {
				l.Apply(service(name, annotations))
			}
			l.Controller.Start()
			if after := holdings(l, services); !maps.Equal(before, after) {
				t.Errorf("before %v, after %v", before, after)
			}
			if lb := l.LoadBalancer("z"); lb.Spec.Service.UID != l.Service("z").UID {
				t.Errorf("the LoadBalancer still names the old UID")
			}
		})
	}
}

func TestServiceDeletedWhileTheControllerIsDownFreesItsAddress(t *testing.T) {
	l := start(t)
	address := allocate(l, "a", "")
	l.Controller.Stop()
	l.Delete("services", "a")
	l.Controller.Start()
	l.WaitGone("loadbalancers", "default.a")
	if again := allocate(l, "b", "lb-controller.dev/addresses: "+address.String()); again != address {
		t.Errorf("got %s, want %s", again, address)
	}
}

func TestNamesakeMadeWhileTheControllerIsDownKeepsOnlyWhatItAsksFor(t *testing.T) {
	l := start(t)
	allocate(l, "gap", "")
	address := allocate(l, "granted", "")
	namesakes := map[string]string{"granted": "", "invalid": "lb-controller.dev/ports: 1-9", "unplaced": "lb-controller.dev/pool: absent"}
	allocate(l, "invalid", "lb-controller.dev/ports: all")
	allocate(l, "unplaced", "")
	l.Controller.Stop()
	l.Delete("services", "gap")
	for name, annotations := range namesakes {
		l.Delete("services", name)
		l.Apply(service(name, annotations))
	}
	l.Controller.Start()

	l.WaitCondition("granted", "Allocated", true, "")
	if got := l.Addresses("granted")[0]; got != address {
		t.Errorf("got %s, want %s", got, address)
	}
	l.WaitCondition("invalid", "Accepted", false, "InvalidAnnotation")
	l.WaitCondition("unplaced", "Allocated", false, "NoPool")
	for _, name := range []string{"invalid", "unplaced"} {
		if addresses := l.Addresses(name); len(addresses) > 0 {
			t.Fatalf("%s was refused, and serves its namesake's plan on %v", name, addresses)
		}
		l.WaitGone("loadbalancers", "default."+name)
	}
}
