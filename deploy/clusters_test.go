package deploy_test

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

func cleanupPod(t *testing.T, job *batchv1.Job) (pod corev1.Pod) {
	t.Helper()
	for _, variable := range job.Spec.Template.Spec.Containers[0].Env {
		if variable.Name == "CLEANUP_POD" {
			if err := yaml.UnmarshalStrict([]byte(variable.Value), &pod); err != nil {
				t.Fatal(err)
			}
		}
	}
	return pod
}

// mayUseHostSCC goes by the Role of the account's name, to which the chart binds it.
func mayUseHostSCC(objects []runtime.Object, account string) bool {
	return slices.ContainsFunc(all[*rbacv1.Role](objects), func(role *rbacv1.Role) bool {
		return role.Name == account && slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
			return strings.Join(slices.Concat(rule.APIGroups, rule.Resources, rule.ResourceNames, rule.Verbs), " ") ==
				"security.openshift.io securitycontextconstraints privileged use"
		})
	})
}

// OpenShift admits a pod under restricted-v2, which picks the user, or under an SCC that its account or its creator may use.
func TestPodsFitAnSCC(t *testing.T) {
	for _, flags := range []string{"", "--set speaker.cleanup=true"} {
		objects := render(t, flags)
		unprivileged := []corev1.PodSpec{one[*appsv1.Deployment](t, objects).Spec.Template.Spec}
		onHost := []string{one[*appsv1.DaemonSet](t, objects).Spec.Template.Spec.ServiceAccountName}
		for _, job := range all[*batchv1.Job](objects) {
			unprivileged = append(unprivileged, job.Spec.Template.Spec)
			onHost = append(onHost, job.Spec.Template.Spec.ServiceAccountName)
		}
		for _, pod := range unprivileged {
			if pod.SecurityContext.RunAsUser != nil || pod.SecurityContext.FSGroup != nil || pod.Containers[0].SecurityContext.RunAsUser != nil {
				t.Errorf("%q: %s names its user", flags, pod.Containers[0].Name)
			}
		}
		for _, account := range onHost {
			if !mayUseHostSCC(objects, account) {
				t.Errorf("%q: the account %q may not use the host's network", flags, account)
			}
		}
		if mayUseHostSCC(objects, "lb-controller") {
			t.Errorf("%q: the controller may use the host's network", flags)
		}
	}
}

func TestHooksHaveLeastPrivilege(t *testing.T) {
	objects := render(t, "--set image.pullSecrets={pull}")
	jobs := all[*batchv1.Job](objects)
	if len(jobs) != 2 {
		t.Fatalf("got %d Jobs, want one for the install and one for the uninstall", len(jobs))
	}
	for _, job := range jobs {
		cleanup := cleanupPod(t, job).Spec
		checkPod(t, job.Spec.Template.Spec, nil)
		checkPod(t, cleanup, nodeCapabilities)
		if len(job.Spec.Template.Spec.ImagePullSecrets) != 1 || len(cleanup.ImagePullSecrets) != 1 {
			t.Errorf("%s cannot pull its image", job.Name)
		}
		for _, object := range objects {
			metadata := object.(metav1.Object)
			if metadata.GetName() == job.Name && !strings.Contains(metadata.GetAnnotations()["helm.sh/hook-delete-policy"], "hook-succeeded") {
				t.Errorf("%T %s outlasts its hook", object, job.Name)
			}
		}
	}
}

func TestMetalLBsCRDsAreNeverRenderedOver(t *testing.T) {
	for _, api := range []string{"metallb.io/v1beta1", "metallb.io/v1beta2", "metallb.io/v1beta1/IPAddressPool"} {
		for _, name := range names(render(t, "--set metallb.crds=true --api-versions "+api)) {
			if strings.HasSuffix(name, ".metallb.io") {
				t.Errorf("with %s served, %s is rendered", api, name)
			}
		}
	}
	// FRR-K8s has a group of its own.
	if got := names(render(t, "--set metallb.crds=true --api-versions frrk8s.metallb.io/v1beta1")); !slices.Contains(got, "CustomResourceDefinition/bgppeers.metallb.io") {
		t.Errorf("with no metallb.io API, got only %v", got)
	}
}
