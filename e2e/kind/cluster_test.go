package kind

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"
)

const (
	namespace = "lb-system"
	chart     = "../../deploy/chart"
	// patience is how long a step may take on a slow machine.
	patience = 60 * time.Second
)

// try runs a program, and returns what it printed. An error holds its standard error.
func try(input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output)), err
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := try("", program, args...)
	if err != nil {
		t.Fatal(err)
	}
	return output
}

// kubectl takes its arguments as one string, so none can hold a space.
func kubectl(t *testing.T, format string, args ...any) string {
	t.Helper()
	return run(t, "kubectl", strings.Fields(fmt.Sprintf(format, args...))...)
}

// refused runs a program that must fail with the given words.
func refused(t *testing.T, want, input, program string, args ...string) {
	t.Helper()
	if _, err := try(input, program, args...); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s %v: got %v, want a refusal with %q", program, args, err, want)
	}
}

func upgrade(t *testing.T, args ...string) {
	t.Helper()
	checkHealth(t) // while the logs of the old pods are still there
	run(t, "helm", append([]string{"upgrade", "lb", chart, "-n", namespace, "--reset-then-reuse-values"}, args...)...)
	awaitRollout(t)
}

func awaitRollout(t *testing.T) {
	t.Helper()
	for _, workload := range []string{"deployment/lb-controller", "daemonset/lb-controller-speaker"} {
		kubectl(t, "-n %s rollout status %s --timeout=%s", namespace, workload, 2*patience)
	}
}

// ready waits for a Service of the default namespace, and returns its addresses.
func ready(t *testing.T, service string) []string {
	t.Helper()
	kubectl(t, "wait service/%s --for=condition=Ready --timeout=%s", service, patience)
	return strings.Fields(kubectl(t, "get service/%s -o jsonpath={.status.loadBalancer.ingress[*].ip}", service))
}

// announcer is the node that a Service's LoadBalancer names.
func announcer(t *testing.T, service string) string {
	t.Helper()
	return kubectl(t, "-n %s get loadbalancer default.%s -o jsonpath={.status.node}", namespace, service)
}

func nodes(t *testing.T) []string {
	t.Helper()
	return strings.Fields(kubectl(t, "get nodes -o jsonpath={.items[*].metadata.name}"))
}

// logs returns the lines of our pods, less those of a pod that is gone or not yet started.
func logs() string {
	output, _ := try("", "kubectl", "-n", namespace, "logs", "-l", "app.kubernetes.io/name=lb-controller",
		"--all-containers", "--prefix", "--tail=-1", "--ignore-errors", "--request-timeout=10s")
	return output
}

// checkHealth fails if a pod crashed, or lacked a right that it needs.
func checkHealth(t *testing.T) {
	t.Helper()
	restarts := kubectl(t, "-n %s get pods -o jsonpath={.items[*].status.containerStatuses[*].restartCount}", namespace)
	if strings.Trim(restarts, "0 ") != "" {
		t.Errorf("pods restarted: %s", restarts)
	}
	for line := range strings.Lines(logs()) {
		for _, sign := range []string{"forbidden", "operation not permitted", "permission denied", "read-only file system"} {
			if strings.Contains(strings.ToLower(line), sign) {
				t.Errorf("the chart withholds something: %s", line)
				return
			}
		}
	}
}

// describe logs what an operator would look at first.
func describe(t *testing.T) {
	t.Helper()
	for _, args := range [][]string{
		{"get", "pods,services", "-A", "-o", "wide"},
		{"-n", namespace, "get", "lb-controller"},
		{"get", "services", "-o", `jsonpath={range .items[*]}{.metadata.name}: {.status.conditions[?(@.status=="False")]}{"\n"}{end}`},
		{"get", "events", "-A", "--field-selector", "type=Warning"},
		{"logs", "-l", "app", "--all-containers", "--prefix", "--ignore-errors", "--request-timeout=10s"},
	} {
		output, err := try("", "kubectl", args...)
		if err != nil {
			output = err.Error()
		}
		t.Log("\n" + output)
	}
	t.Log("\n" + logs())
}
