package install

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The chart's templates/rivals.yaml makes the same checks where Helm can see the cluster.
var (
	metalLBImage = regexp.MustCompile(`metallb[/-]controller`)
	// These match a node's command line, which k3s and RKE2 keep as a JSON list.
	k3sDisablesServiceLB = regexp.MustCompile(`[", ]servicelb[", ]`)
	rke2EnablesServiceLB = regexp.MustCompile(`"--enable-servicelb"(\]|,"true"|,"-)`)
)

// CheckRivals fails if we are about to take on Services that another controller serves.
// The empty class stands for the Services that have none.
func (h Hook) CheckRivals(ctx context.Context, class string) error {
	ours, err := h.Client.Deployments(h.Client.Namespace).Get(ctx, controllerName, metav1.GetOptions{})
	switch {
	case err == nil && cmp.Or(ours.Annotations["lb-controller.dev/class"], flagValue(ours, "--class")) == class:
		return nil // Nothing new is taken on, and an upgrade must not be held up.
	case err != nil && !apierrors.IsNotFound(err):
		return err
	}

	deployments, err := h.Client.Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, d := range deployments.Items {
		if isMetalLBController(&d) && *d.Spec.Replicas > 0 && flagValue(&d, "--lb-class") == class {
			return fmt.Errorf("MetalLB's controller serves the same Services. To migrate, follow docs/migrating-from-metallb.md, "+
				"which stops it first: kubectl -n %s scale deployment %s --replicas=0. "+
				"To run beside it, set loadBalancerClass to a class of our own, such as lb-controller.dev/lb", d.Namespace, d.Name)
		}
	}
	// A class is no cure: ServiceLB rewrites the status of any LoadBalancer Service whose endpoints change.
	nodes, err := h.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		if cure := serviceLBCure(node.Annotations); cure != "" {
			return fmt.Errorf("ServiceLB on %s serves the Services that have no class, and clears the addresses of the others. "+
				"Restart each server %s", node.Name, cure)
		}
	}
	return nil
}

func isMetalLBController(d *appsv1.Deployment) bool {
	labels := d.Spec.Template.Labels
	return labels["app"] == "metallb" && labels["component"] == "controller" ||
		labels[nameLabel] == "metallb" && labels[componentLabel] == "controller" ||
		slices.ContainsFunc(d.Spec.Template.Spec.Containers, func(c corev1.Container) bool { return metalLBImage.MatchString(c.Image) })
}

// flagValue is the last value that a Deployment's containers give a flag.
func flagValue(d *appsv1.Deployment, flag string) (value string) {
	for _, container := range d.Spec.Template.Spec.Containers {
		for i, arg := range container.Args {
			if rest, ok := strings.CutPrefix(arg, flag+"="); ok {
				value = rest
			} else if i > 0 && container.Args[i-1] == flag {
				value = arg
			}
		}
	}
	return value
}

// serviceLBCure says how to turn ServiceLB off, or is empty if the node does not run it.
func serviceLBCure(annotations map[string]string) string {
	k3s := annotations["k3s.io/node-args"]
	switch {
	case strings.Contains(k3s, `"server"`) && !k3sDisablesServiceLB.MatchString(k3s):
		return "with --disable=servicelb"
	case rke2EnablesServiceLB.MatchString(annotations["rke2.io/node-args"]):
		return "without --enable-servicelb"
	}
	return ""
}
