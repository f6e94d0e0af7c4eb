package status

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestEnvGivesAPodWhatReachesIt(t *testing.T) {
	const (
		onNodes = `lb-controller.dev/pod-addresses: "rtp-0=192.0.2.11+2001:db8::11,rtp-1="`
		perPod  = `lb-controller.dev/address-per-pod: "3"`
		jitsi   = `lb-controller.dev/ports: 10000-10009->10000/udp, lb-controller.dev/ports-per-pod: "1"`
		liveKit = `lb-controller.dev/ports: "50000-52999/udp, 7881-7883/tcp", lb-controller.dev/ports-per-pod: "1000/udp, 1/tcp"`
	)
	for _, test := range []struct {
		annotations, pod string
		local            bool
		want             string
	}{
		{onNodes, "rtp-0", true, "LB_ADDRESS=192.0.2.11 LB_ADDRESS_IPV4=192.0.2.11 LB_ADDRESS_IPV6=2001:db8::11 LB_ADDRESSES=192.0.2.11,2001:db8::11 "},
		{onNodes, "rtp-0", false, "LB_ADDRESSES=192.0.2.11,2001:db8::11,2001:db8::10,192.0.2.10 "},
		{onNodes, "rtp-1", false, "LB_ADDRESS=2001:db8::10 "},
		{onNodes, "rtp-1", true, "error: no address reaches pod rtp-1"},
		{onNodes, "rtp-2", true, "wait: Pod rtp-2 is not yet known"},
		{"lb-controller.dev/pod-addresses: none", "rtp-0", true, "wait: "},
		{perPod, "rtp-1", false, "LB_ADDRESS=2001:db8::11 LB_ADDRESS_IPV4=192.0.2.11 LB_ADDRESS_IPV6=2001:db8::11 LB_ADDRESSES=2001:db8::11,192.0.2.11 "},
		{perPod, "rtp-2", false, "wait: Pod rtp-2 has no address yet"},
		{perPod, "rtp-3", false, "error: pod rtp-3 gets no address"},
		{jitsi, "rtp-3", false, "LB_PORT_FIRST=10003 LB_PORT_LAST=10003 LB_TARGET_PORT_FIRST=10000 LB_TARGET_PORT_LAST=10000 LB_PORT_10000_UDP=10003"},
		{liveKit, "rtp-2", false, "LB_PORT_7881_TCP=7883 LB_PORT_50000_UDP=52000-52999"},
	} {
		svc := allocated(t, test.annotations)
		svc.Status.LoadBalancer.Ingress = append(svc.Status.LoadBalancer.Ingress, []corev1.LoadBalancerIngress{{IP: "2001:db8::11"}, {IP: "192.0.2.11"}}...)
		if test.local {
			svc.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		}
		got, err := Env(svc, test.pod)
		if got = strings.Join(strings.Fields(got), " "); err != nil && mayPass(err) {
			got = "wait: " + err.Error()
		} else if err != nil {
			got = "error: " + err.Error()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
