package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

const (
	defaultHold = 90 * time.Second
	// longestTimer is what BGP's 16-bit fields hold.
	longestTimer = 65535 * time.Second
	// longestPassword is the kernel's TCP_MD5SIG_MAXKEYLEN.
	longestPassword = 80
	// longestDeviceName is the kernel's IFNAMSIZ, less the closing zero.
	longestDeviceName = 15
)

func readPeer(o *object, profiles map[string]BFD, password func(namespace, secret string) (string, error)) Peer {
	spec := decode[v1beta1.BGPPeerSpec](o)
	p := Peer{
		Name:            o.Name,
		Nodes:           o.selectors("nodeSelectors", spec.NodeSelectors),
		Port:            cmp.Or(spec.PeerPort, 179),
		GracefulRestart: spec.EnableGracefulRestart,
		MultiHop:        spec.EBGPMultiHop,
		TakeOver:        spec.TakeOver || o.MetalLB,
	}
	p.readASNs(o, spec)
	p.readAddresses(o, spec)
	p.readTimers(o, spec)
	p.readPassword(o, spec, password)
	if spec.BFDProfile != "" {
		var found bool
		// A session without BFD fails over slowly. No session would carry nothing.
		if p.BFD, found = profiles[spec.BFDProfile]; !found {
			o.warn("bfdProfile: there is no valid BFDProfile named %q, so the session runs without BFD. Create it, or correct the name.", spec.BFDProfile)
		}
	}
	// FRR, which MetalLB hands the name to, calls the default VRF so.
	if p.VRF = strings.TrimSpace(spec.VRF); p.VRF == "default" {
		p.VRF = ""
	}
	if len(p.VRF) > longestDeviceName || strings.ContainsAny(p.VRF, "/:$ \t\n") {
		o.fail("vrf: %q cannot be a device's name. Write the name that `ip vrf` shows on the nodes.", spec.VRF)
	}
	if spec.DisableMP {
		o.warn("disableMP has no effect: a session carries only its own IP family unless dualStackAddressFamily is set. Remove it.")
	}
	return p
}

func (p *Peer) readASNs(o *object, spec v1beta1.BGPPeerSpec) {
	p.LocalASN, p.PeerASN = cmp.Or(spec.LocalASN, spec.MyASN), spec.PeerASN
	switch {
	case spec.MyASN == 0:
		o.fail("myASN is missing. Set it to the nodes' AS number.")
	case (spec.PeerASN == 0) == (spec.DynamicASN == ""):
		o.fail("The router's AS is unclear. Set exactly one of peerASN and dynamicASN.")
	case spec.DynamicASN == "internal":
		p.PeerASN = p.LocalASN
	case spec.DynamicASN != "" && spec.DynamicASN != "external":
		o.fail("dynamicASN is %q. Write internal or external.", spec.DynamicASN)
	}
	if p.MultiHop && p.PeerASN == p.LocalASN {
		o.fail("ebgpMultiHop is set, but both sides are in AS %d. Remove it, or correct the AS numbers.", p.LocalASN)
	}
}

func (p *Peer) readAddresses(o *object, spec v1beta1.BGPPeerSpec) {
	address := func(field, text string) netip.Addr {
		addr, ok := parseAddr(text)
		if text != "" && !ok {
			o.fail("%s: %q is not an IP address. Write one such as 192.0.2.1, with no prefix length, port or zone.", field, text)
		}
		return addr
	}
	p.Address, p.Interface = address("peerAddress", spec.PeerAddress), spec.Interface
	p.Source, p.RouterID = address("sourceAddress", spec.SourceAddress), address("routerID", spec.RouterID)
	switch {
	case (spec.PeerAddress == "") == (spec.Interface == ""):
		o.fail("The router is unclear. Set exactly one of peerAddress and interface.")
	case p.Address.IsUnspecified() || p.Address.IsMulticast():
		o.fail("peerAddress: %q is no router's address. Correct it.", spec.PeerAddress)
	case p.Source.IsValid() && p.Source.Is4() != p.Address.Is4():
		o.fail("sourceAddress %s is not of the session's IP family. Correct it, or remove it.", p.Source)
	case p.RouterID.IsValid() && (!p.RouterID.Is4() || p.RouterID.IsUnspecified()):
		o.fail("routerID is %s. Write an IPv4 address other than 0.0.0.0, or remove it.", p.RouterID)
	}
	both := spec.DualStackAddressFamily || p.Interface != ""
	p.IPv4, p.IPv6 = both || p.Address.Is4(), both || p.Address.Is6()
}

func (p *Peer) readTimers(o *object, spec v1beta1.BGPPeerSpec) {
	// MetalLB's v1beta1 cannot leave a timer out: it stores 0s for "not set".
	if o.MetalLB && o.source.GroupVersionKind().Version == "v1beta1" && spec.HoldTime != nil && spec.HoldTime.Duration == 0 {
		spec.HoldTime = nil
	}
	seconds := func(field string, d *metav1.Duration) time.Duration {
		if d == nil {
			return 0
		}
		whole := d.Truncate(time.Second)
		if d.Duration < 0 || d.Duration > longestTimer || whole == 0 && d.Duration != 0 {
			o.fail("%s is %s. Set it from 1s to 65535s.", field, d.Duration)
		} else if whole != d.Duration {
			o.warn("%s is %s, and is read as %s: BGP counts whole seconds.", field, d.Duration, whole)
		}
		return whole
	}
	p.Hold, p.Keepalive, p.Connect = seconds("holdTime", spec.HoldTime), seconds("keepaliveTime", spec.KeepaliveTime), seconds("connectTime", spec.ConnectTime)
	if spec.HoldTime == nil {
		p.Hold = cmp.Or(min(3*p.Keepalive, longestTimer), defaultHold)
	}
	p.Keepalive = cmp.Or(p.Keepalive, (p.Hold / 3).Truncate(time.Second))
	switch {
	case p.Hold != 0 && p.Hold < 3*time.Second:
		o.fail("holdTime is %s. Set it to 0s, or to 3s or more.", p.Hold)
	case p.Keepalive > p.Hold:
		o.fail("keepaliveTime %s is longer than holdTime %s. Set it to a third of holdTime.", p.Keepalive, p.Hold)
	}
}

func (p *Peer) readPassword(o *object, spec v1beta1.BGPPeerSpec, password func(namespace, secret string) (string, error)) {
	p.Password = spec.Password
	if secret := spec.PasswordSecret; secret.Name != "" {
		namespace := o.source.GetNamespace()
		if secret.Namespace != "" && namespace != "" && secret.Namespace != namespace {
			o.warn("passwordSecret.namespace %q is ignored: Secret %s is read from the peer's own namespace. Remove the field.", secret.Namespace, secret.Name)
		}
		if spec.Password != "" {
			o.fail("Both password and passwordSecret are set. Keep one of them.")
		} else if password != nil {
			var err error
			if p.Password, err = password(namespace, secret.Name); err != nil {
				o.fail("passwordSecret: %v.", err)
			}
		}
	}
	if len(p.Password) > longestPassword {
		o.fail("The password is longer than the %d bytes that TCP MD5 allows. Shorten it, here and on the router.", longestPassword)
	}
}

// peersClash speaks only when there is no doubt. Each speaker sorts out the rest for its node.
func peersClash(p, older Peer) string {
	if p.Address != older.Address || p.Interface != older.Interface || p.Port != older.Port || p.Source != older.Source || p.VRF != older.VRF || !p.Nodes.equal(older.Nodes) {
		return ""
	}
	return fmt.Sprintf("BGPPeer %s already connects the same nodes to %s. Delete one of the two, or give them different nodeSelectors or sourceAddresses.",
		older.Name, cmp.Or(p.Interface, p.Address.String()))
}

func readBFDProfile(o *object) BFD {
	spec := decode[v1beta1.BFDProfileSpec](o)
	if spec.EchoMode != nil && *spec.EchoMode {
		o.warn("echoMode is not supported: sessions run in asynchronous mode, at receiveInterval and transmitInterval. Remove it.")
	} else if spec.EchoInterval != nil {
		o.warn("echoInterval has no effect, since the echo function is not supported. Remove it.")
	}
	return BFD{
		Receive:    time.Duration(bounded(o, "receiveInterval", spec.ReceiveInterval, 300, 10, 60000)) * time.Millisecond,
		Transmit:   time.Duration(bounded(o, "transmitInterval", spec.TransmitInterval, 300, 10, 60000)) * time.Millisecond,
		Multiplier: uint8(bounded(o, "detectMultiplier", spec.DetectMultiplier, 3, 2, 255)),
		Passive:    spec.PassiveMode != nil && *spec.PassiveMode,
		MinimumTTL: uint8(bounded(o, "minimumTtl", spec.MinimumTTL, 0, 1, 254)),
	}
}
