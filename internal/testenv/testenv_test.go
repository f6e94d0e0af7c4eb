package testenv

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMain(m *testing.M) { Main(m) }

func TestIsolationHasNoUplink(t *testing.T) {
	Require(t)
	interfaces, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Name != "lo" {
			t.Errorf("interface %s is up", i.Name)
		}
	}
}

func TestBridgeCarriesBothFamilies(t *testing.T) {
	Require(t, "ethtool")
	lan, a, b := NewBridge(t, "lan"), NewNamespace(t, "a"), NewNamespace(t, "b")
	lan.Plug(t, a, "eth0", "192.0.2.1/24", "2001:db8::1/64")
	lan.Plug(t, b, "eth0", "192.0.2.2/24", "2001:db8::2/64")
	listener, err := b.Listen("tcp", ":80")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, address := range []string{"192.0.2.2:80", "[2001:db8::2]:80"} {
		conn, err := a.DialContext(t.Context(), "tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
	}
	features := a.Run(t, "ethtool", "-k", "eth0")
	if !strings.Contains(features, "tx-checksumming: off") || !strings.Contains(features, "rx-checksumming: off") {
		t.Errorf("checksum offload is on:\n%s", features)
	}
}

func TestFindPassesOverOldKubernetesPrograms(t *testing.T) {
	t.Setenv("LB_TEST_QUICK", "")
	install := func(dir, version string) string {
		path := filepath.Join(dir, "kube-example")
		if err := os.MkdirAll(dir, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte("#!/bin/sh\necho Kubernetes "+version), 0o755); err != nil {
			t.Fatal(err)
		}
		return path
	}
	t.Cleanup(func() { found.Delete("kube-example") })
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("PATH", filepath.Dir(install(t.TempDir(), "v1.28.0")))
	if _, err := Find("kube-example"); err == nil || !strings.Contains(err.Error(), "older than") {
		t.Errorf("Find with only an old program: %v", err)
	}
	want := install(toolsDir(), "v1.34.3")
	if got, err := Find("kube-example"); got != want {
		t.Errorf("Find = %q, %v; want %q", got, err, want)
	}
}
