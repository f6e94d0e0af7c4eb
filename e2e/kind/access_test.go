package kind

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func tenantCannotWritePlans(t *testing.T, _ outside) {
	kubectl(t, "create namespace tenant")
	kubectl(t, "-n tenant create rolebinding owner --clusterrole admin --user tenant")
	kubectl(t, "--as tenant -n tenant create service clusterip allowed --tcp 80")

	const plan = `{"apiVersion": "lb-controller.dev/v1beta1", "kind": "LoadBalancer", "metadata": {"name": "tenant.mine"}}`
	for _, where := range []string{namespace, "tenant"} {
		refused(t, `cannot create resource "loadbalancers"`, plan, "kubectl", "--as", "tenant", "-n", where, "create", "-f", "-")
	}
	refused(t, `cannot delete resource "loadbalancers"`, "",
		"kubectl", "--as", "tenant", "-n", namespace, "delete", "loadbalancer", "default.voip", "--dry-run=server")
}

func speakerWritesOnlyItsOwn(t *testing.T, _ outside) {
	all := nodes(t)
	own, other := all[0], all[1]
	pod := kubectl(t, "-n %s get pods -l app.kubernetes.io/component=speaker --field-selector spec.nodeName=%s "+
		"-o jsonpath={.items[0].metadata.name}", namespace, own)
	token := kubectl(t, "-n %s create token lb-controller-speaker --bound-object-kind Pod --bound-object-name %s", namespace, pod)

	// The administrator's certificate would win over the token, so the speaker gets a context of its own.
	kubectl(t, "config set-credentials speaker --token %s", token)
	kubectl(t, "config set-context speaker --user speaker --cluster kind-%s --namespace %s", os.Getenv("LB_KIND_CLUSTER"), namespace)
	asSpeaker := func(args string) []string { return strings.Fields("--context speaker " + args) }

	rewrite := func(object string) error {
		_, err := try(kubectl(t, "-n %s get %s -o json", namespace, object), "kubectl", asSpeaker("replace --dry-run=server -f -")...)
		return err
	}
	for _, pattern := range []string{"speaker/%s", "lease/speaker-%s"} {
		if err := retryConflicts(rewrite, fmt.Sprintf(pattern, own)); err != nil {
			t.Errorf("a speaker cannot write its own object: %v", err)
		}
	}
	for _, object := range []string{"speaker/" + other, "lease/speaker-" + other, "lease/lb-controller"} {
		if err := retryConflicts(rewrite, object); err == nil || !strings.Contains(err.Error(), "may write only its own") {
			t.Errorf("the speaker on %s wrote %s: %v", own, object, err)
		}
	}
	refused(t, "Forbidden", "", "kubectl", asSpeaker("get secrets -n kube-system")...)
	refused(t, "Forbidden", "", "kubectl", asSpeaker("delete loadbalancer default.voip --dry-run=server")...)
}

// retryConflicts writes again when the object's real owner wrote in between.
func retryConflicts(write func(string) error, object string) (err error) {
	for range 10 {
		if err = write(object); err == nil || !strings.Contains(err.Error(), "Conflict") {
			break
		}
	}
	return err
}
