// Demo starts the lab, applies examples/, and shows real packets answered. `make demo` runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func main() {
	stay := flag.Bool("stay", false, "stay up for your own kubectl, until interrupted")
	flag.Parse()
	if *stay && !testenv.Inside() {
		if err := openDoor(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	lab.Run(func(t lab.T) {
		d := start(t)
		d.showServices()
		d.showLayer2()
		d.showBGP()
		d.showBadEdit()
		if *stay {
			d.stay()
		}
		step("Done. The lab lived in private namespaces, so nothing of it is left.")
	})
}

type demo struct {
	*lab.Lab
	t lab.T
}

func step(format string, args ...any) { fmt.Printf("\n==> "+format+"\n", args...) }

func (d demo) kubectl(args ...string) {
	fmt.Printf("$ kubectl %s\n%s", strings.Join(args, " "), d.Kubectl(args...))
}

func start(t lab.T) demo {
	step("Starting etcd, kube-apiserver, a BIRD router, three nodes with kube-proxy, and lb-controller")
	d := demo{lab.Start(t, lab.Options{}), t}
	step("Applying the examples")
	d.kubectl("apply", "-f", "examples")
	step("Starting pods. The lab has no kubelet: these stand-ins answer on every port, and say what they saw")
	for i, name := range []string{"sip-0", "turn-0", "turn-1", "ftp-0", "ftp-1", "game-0", "mosh-0", "nfs-0", "samba-0", "whole-0"} {
		d.AddPod(name, d.Nodes[i%len(d.Nodes)])
	}
	d.kubectl("wait", "--for=condition=Ready", "--timeout=45s", "services", "--field-selector=spec.type=LoadBalancer")
	return d
}

func (d demo) showServices() {
	step("Each Service has an address")
	d.kubectl("get", "loadbalancers", "-n", lab.Namespace)
	step("The conditions of service/sip")
	fmt.Print(lab.FormatConditions(d.Service("sip").Status.Conditions))
}

func (d demo) showLayer2() {
	address := d.Addresses("sip")[0]
	owner := d.WaitAnswerer(address)
	step("On the LAN, %s answers ARP for %s (service/sip)", owner, address)
	d.answered(d.LAN, lab.TCP, address, 5060)
	d.answered(d.LAN, lab.UDP, address, 5060, 16384, 24000, 32767)
	d.refused(d.LAN, lab.UDP, address, 16383, 32768)
	d.refused(d.LAN, lab.TCP, address, 24000)
}

func (d demo) showBGP() {
	address := d.Addresses("turn")[0]
	hops := d.Router.WaitNextHops(address, 1)
	step("Behind the router, which learnt by BGP that %s (service/turn) is at %s. Each pod owns half of the range", address, hops[0])
	d.answered(d.Outside, lab.TCP, address, 3478)
	d.answered(d.Outside, lab.UDP, address, 3478, 49152, 50151, 50152, 51151)
	d.refused(d.Outside, lab.UDP, address, 51152)
}

func (d demo) showBadEdit() {
	step("A bad edit is refused, and the last good plan keeps serving")
	const key = "lb-controller.dev/ports"
	good := d.Service("sip").Annotations[key]
	d.kubectl("annotate", "--overwrite", "service/sip", key+"=10000:20000")
	fmt.Printf("  Accepted=False: %s\n", d.WaitCondition("sip", "Accepted", false, "").Message)
	d.answered(d.LAN, lab.UDP, d.Addresses("sip")[0], 32767)
	d.Annotate("sip", key, good)
	d.WaitReady("sip")
}

func (d demo) answered(client lab.Client, protocol lab.Protocol, address netip.Addr, ports ...uint16) {
	for _, port := range ports {
		a := client.WaitAnswer(protocol, address, port)
		fmt.Printf("  %s %-20s answered by %s on port %d; it saw %s\n", protocol, netip.AddrPortFrom(address, port), a.Pod, a.Port, a.Source.Addr())
	}
}

func (d demo) refused(client lab.Client, protocol lab.Protocol, address netip.Addr, ports ...uint16) {
	for _, port := range ports {
		if a, err := client.Probe(protocol, address, port); !lab.Refused(err) {
			d.t.Fatalf("%s port %d was not refused: %+v, %v", protocol, port, a, err)
		}
		fmt.Printf("  %s %-20s refused\n", protocol, netip.AddrPortFrom(address, port))
	}
}

func (d demo) stay() {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	kubeconfig, err := d.serveDoor()
	if err != nil {
		d.t.Fatalf("%v", err)
	}
	defer os.Remove(kubeconfig)
	step("The lab stays up until you press Ctrl-C. In another terminal:")
	fmt.Printf("  export KUBECONFIG=%s\n  kubectl describe service sip\n  %s status\n", kubeconfig, lab.Binary())
	fmt.Printf("To send a packet from the LAN client:\n  sudo nsenter --net=/proc/$(pgrep -nx demo)/root%s \\\n", d.LAN.Path())
	fmt.Printf("    bash -c 'exec 3<>/dev/udp/%s/20000; echo lab-probe 1 >&3; timeout 2 head -1 <&3'\n", d.Addresses("sip")[0])
	<-interrupted.Done()
}
