package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// oldestKubernetes is the first minor version whose kube-proxy has a stable nftables mode.
// hack/setup.sh applies the same floor.
const oldestKubernetes = 33

var (
	found             sync.Map // program name -> path
	kubernetesVersion = regexp.MustCompile(`v1\.(\d+)\.`)
)

// toolsDir is where hack/setup.sh installs the programs that the system has no package for.
func toolsDir() string { return filepath.Join(CacheDir(), "tools", "bin") }

// CacheDir is the folder that hack/setup.sh fills.
func CacheDir() string {
	cache := os.Getenv("XDG_CACHE_HOME")
	if cache == "" {
		cache = filepath.Join(os.Getenv("HOME"), ".cache")
	}
	return filepath.Join(cache, "lb-controller")
}

// Find returns the path of a program: from PATH, else from toolsDir, else from the places where
// distributions keep daemons. It passes over Kubernetes programs that are too old.
func Find(name string) (string, error) {
	// "make quick" sets this, so that it runs the same tests for root as for anybody else.
	if os.Getenv("LB_TEST_QUICK") == "1" {
		return "", fmt.Errorf("LB_TEST_QUICK=1 leaves out the tests that need %s", name)
	}
	if path, ok := found.Load(name); ok {
		return path.(string), nil
	}
	problem := "is not installed"
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), toolsDir(), "/usr/sbin", "/sbin", "/usr/lib/frr") {
		if !filepath.IsAbs(dir) {
			continue
		}
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		if strings.HasPrefix(name, "kube") && kubernetesMinor(path) < oldestKubernetes {
			problem = fmt.Sprintf("at %s is older than 1.%d", path, oldestKubernetes)
			continue
		}
		found.Store(name, path)
		return path, nil
	}
	return "", fmt.Errorf("%s %s: run hack/setup.sh", name, problem)
}

// kubernetesMinor returns a Kubernetes program's minor version, or 0.
func kubernetesMinor(path string) int {
	args := []string{"--version"}
	switch filepath.Base(path) {
	case "kubectl":
		args = []string{"version", "--client"}
	case "kubeadm":
		args = []string{"version", "-o", "short"}
	}
	cmd := exec.Command(path, args...)
	// Some kubectl wrappers ask the user's cluster which version to run.
	cmd.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull)
	out, _ := cmd.Output()
	match := kubernetesVersion.FindSubmatch(out)
	if match == nil {
		return 0
	}
	minor, _ := strconv.Atoi(string(match[1]))
	return minor
}
