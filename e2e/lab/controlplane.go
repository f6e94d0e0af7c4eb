package lab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

const (
	controlHost = 5
	// APIAddress is where the API server listens, on the LAN.
	APIAddress = "192.0.2.5:6443"
)

// users each have a token, so that the audit log tells them apart. All may do anything.
var users = []string{"admin", "controller", "speaker", "plugin", "other", "kube-proxy", "kube-controller-manager"}

// ControlPlane is the part of the lab that scenarios share.
type ControlPlane struct {
	// Control is the host of the API server and the controller.
	Control *testenv.Namespace
	// Kube and Dynamic are an administrator's clients, with no rate limit. REST makes others.
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
	REST    *rest.Config
	// APIServer may be frozen. To stop it, use StopAPIServer.
	APIServer *Process

	etcd, manager *Process
	secret        string
	booted        bool
	managerStale  bool // The manager lost the API server, and may be in a long back-off.
	resources     []resource
}

var shared *ControlPlane

// immortal is a T whose clean-up is left to the end of the process.
type immortal struct{ T }

func (immortal) Cleanup(func()) {}

func sharedControlPlane(t T) *ControlPlane {
	t.Helper()
	if shared == nil {
		dependOnSources()
		if err := takeLock(t); err != nil {
			t.Fatalf("%v", err)
		}
		raisePriority()
		shared = &ControlPlane{secret: rand.Text()}
		shared.boot(t)
	}
	if !shared.booted {
		t.Fatalf("the control plane failed in an earlier scenario")
	}
	for _, p := range []*Process{shared.etcd, shared.APIServer, shared.manager} {
		p.t = t
	}
	return shared
}

func (c *ControlPlane) boot(t T) {
	t.Helper()
	l := &Lab{t: t, ControlPlane: c, Dir: stateDir}
	c.Control = testenv.NewNamespace(immortal{t}, "control")
	// On lo too, so that it outlasts each scenario's LAN.
	c.Control.IP(t, "addr add 192.0.2.5/32 dev lo")
	l.writeCredentials()

	c.etcd = l.Process(c.Control, "etcd", "etcd", "--data-dir=etcd", "--logger=zap", "--log-level=warn",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
		"--heartbeat-interval=10", "--election-timeout=100")
	c.etcd.Env = []string{"ETCD_UNSUPPORTED_ARCH=arm64"} // etcd 3.4 asks for this on Arm.
	c.APIServer = l.Process(c.Control, "kube-apiserver", "kube-apiserver",
		"--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certs", "--token-auth-file=tokens.csv",
		"--advertise-address=192.0.2.5", "--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
		"--service-account-issuer=lab", "--service-cluster-ip-range="+ServiceNet.String(),
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition", "--enable-priority-and-fairness=false",
		"--delete-collection-workers=8", "--audit-log-path="+auditLog, "--audit-log-maxsize=100000",
		"--audit-policy-file="+l.WriteFile("audit.yaml", auditPolicy))
	c.manager = l.Process(c.Control, "kube-controller-manager", "kube-controller-manager",
		"--kubeconfig="+c.Kubeconfig("kube-controller-manager"), "--leader-elect=false", "--secure-port=0",
		"--controllers=endpointslice-controller,garbage-collector-controller,namespace-controller",
		"--kube-api-qps=2000", "--kube-api-burst=4000")

	c.REST = &rest.Config{
		Host: "https://" + APIAddress, BearerToken: c.token("admin"), QPS: -1, Dial: c.Control.DialContext,
		TLSClientConfig: rest.TLSClientConfig{Insecure: true}, WarningHandler: rest.NoWarnings{},
	}
	c.Kube = kubernetes.NewForConfigOrDie(c.REST)
	c.Dynamic = dynamic.NewForConfigOrDie(c.REST)

	c.etcd.Start()
	l.waitHTTP(c.Control, 2379, "/version")
	l.StartAPIServer()
	l.Apply("{apiVersion: v1, kind: Namespace, metadata: {name: " + Namespace + "}}")
	l.ApplyFiles("deploy/crds/*.yaml")
	c.manager.Start()
	c.booted = true
}

func (l *Lab) writeCredentials() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	l.must(err)
	der, err := x509.MarshalECPrivateKey(key)
	l.must(err)
	l.WriteFile("accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	var tokens strings.Builder
	for _, user := range users {
		fmt.Fprintf(&tokens, "%s,%s,%s,system:masters\n", l.token(user), user, user)
		l.WriteFile(user+".kubeconfig", kubeconfig(l.token(user)))
	}
	l.WriteFile("tokens.csv", tokens.String())
}

func kubeconfig(token string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "https://%s", insecure-skip-tls-verify: true}}]
users: [{name: lab, user: {token: %s}}]
`, APIAddress, token)
}

func (c *ControlPlane) token(user string) string { return user + "-" + c.secret }

// Kubeconfig is the path of a kubeconfig for "admin", "controller", "speaker", "plugin" or "other".
// Writes reports the last four by that name.
func (c *ControlPlane) Kubeconfig(user string) string {
	return filepath.Join(stateDir, user+".kubeconfig")
}

// StopAPIServer kills the API server. etcd keeps its data.
func (l *Lab) StopAPIServer() {
	l.APIServer.Kill()
	l.managerStale = true
}

// StartAPIServer starts the API server unless it runs, and waits until it is ready.
func (l *Lab) StartAPIServer() {
	l.t.Helper()
	l.managerStale = l.booted && (l.managerStale || !l.APIServer.Running())
	l.APIServer.Thaw()
	l.APIServer.Start()
	testenv.Eventually(l.t, 2*Patience, func() error {
		l.must(l.APIServer.crashed())
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		return l.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
	if l.managerStale {
		l.manager.Kill()
		l.manager.Start()
		l.managerStale = false
	}
}

// Kubectl runs kubectl as the administrator and returns what it printed.
func (l *Lab) Kubectl(args ...string) string {
	l.t.Helper()
	out, err := l.TryKubectl(args...)
	if err != nil {
		l.t.Fatalf("kubectl %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return out
}

// TryKubectl is Kubectl for a command that may fail.
func (l *Lab) TryKubectl(args ...string) (string, error) {
	return l.asAdmin("kubectl", append([]string{"--cache-dir=" + filepath.Join(stateDir, "kubectl")}, args...))
}

// CLI runs lb-controller as the administrator and returns what it printed.
func (l *Lab) CLI(args ...string) (string, error) { return l.asAdmin(Binary(), args) }

func (l *Lab) asAdmin(program string, args []string) (string, error) {
	cmd := l.Control.Command(program, args...)
	cmd.Dir = Root()
	cmd.Env = append(os.Environ(), "KUBECONFIG="+l.Kubeconfig("admin"))
	out, err := cmd.CombinedOutput()
	return string(out), err
}
