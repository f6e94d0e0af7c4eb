package chart_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// render runs "helm template" as Argo CD does, which is blind to the cluster but for its list of APIs.
// It sorts the documents by their hook, with "" for none.
func (c *cluster) render(args ...string) map[string]string {
	c.t.Helper()
	_, lists, err := c.Kube.Discovery().ServerGroupsAndResources()
	if lists == nil {
		c.t.Fatal(err)
	}
	args = slices.Concat([]string{chart, "--kube-version=1.30.0", pool}, args)
	for _, list := range lists {
		args = append(args, "--api-versions="+list.GroupVersion)
		for _, resource := range list.APIResources {
			args = append(args, "--api-versions="+list.GroupVersion+"/"+resource.Kind)
		}
	}
	byHook := map[string]string{}
	for document := range strings.SplitSeq(c.helm("template", args...), "\n---\n") {
		_, hook, _ := strings.Cut(document, "helm.sh/hook: ")
		hook, _, _ = strings.Cut(hook, "\n")
		byHook[hook] += "\n---\n" + document
	}
	return byHook
}

// preSync runs the hook that Argo CD runs ahead of each sync, and returns its log if it fails.
func (c *cluster) preSync(args ...string) error {
	c.t.Helper()
	const job = "lb-controller-prepare"
	c.Apply(c.render(args...)["pre-install,pre-upgrade"])
	defer c.deleteJob(job)
	return c.awaitJob(job)
}

// deleteJob waits for the garbage collector, which has to orphan the Job's Pods first.
func (c *cluster) deleteJob(name string) {
	c.Delete("jobs", c.namespace+"/"+name)
	c.WaitGone("jobs", c.namespace+"/"+name)
}

func (c *cluster) awaitJob(name string) error {
	c.t.Helper()
	var job *batchv1.Job
	c.Eventually(func() (err error) {
		if job, err = lab.Get[batchv1.Job](c.Lab, "jobs", c.namespace+"/"+name); err == nil && job.Status.Succeeded+job.Status.Failed == 0 {
			err = fmt.Errorf("the Job %s has not ended", name)
		}
		return err
	})
	if job.Status.Succeeded > 0 {
		return nil
	}
	pods, err := c.Kube.CoreV1().Pods(c.namespace).List(context.Background(), metav1.ListOptions{LabelSelector: batchv1.ControllerUidLabel + "=" + string(job.UID)})
	if err != nil {
		c.t.Fatal(err)
	}
	return errors.New(c.kubelet.logs(pods.Items[0].Name))
}

func (c *cluster) createNamespace() {
	c.Applyf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", c.namespace)
}

func TestArgoCD(t *testing.T) {
	c := start(t, 1)
	c.createNamespace()
	const crds, crd = "--set=metallb.crds=true", "ipaddresspools.metallb.io"
	sync := func() map[string]string {
		t.Helper()
		wantRefusal(t, "a sync", c.preSync(crds), "")
		manifests := c.render(crds)
		c.Kubectl("apply", "-f", c.WriteFile("sync.yaml", manifests[""]))
		c.Kubectl("wait", "--for=condition=Established", "crd", crd)
		// Argo CD prunes what is no longer rendered, unless the live object forbids it.
		if got := c.Kubectl("get", "crd", crd, "-o=jsonpath={.metadata.annotations.argocd\\.argoproj\\.io/sync-options}"); got != "Prune=false" {
			t.Errorf("the CRD's sync options are %q", got)
		}
		return manifests
	}
	sync()
	c.awaitRollout()
	c.serveSIP()

	// As 0.1.0 made it.
	c.Patch("customresourcedefinitions", crd, "{metadata: {annotations: null}}")
	manifests := sync()
	if strings.Contains(manifests[""], "kind: CustomResourceDefinition") {
		t.Errorf("a second sync would write over the metallb.io CRDs, which may be MetalLB's by now")
	}

	// A tool that knows nothing of hooks makes this one too early.
	const job = "lb-controller-uninstall"
	c.Apply(manifests["post-delete"])
	wantRefusal(t, "the uninstall hook, beside an install", c.awaitJob(job), "")
	if err := c.wantRulesOn(c.Nodes...); err != nil {
		t.Error(err)
	}
	c.deleteJob(job)

	c.Kubectl("delete", "-f", c.WriteFile("sync.yaml", manifests[""]))
	c.Apply(manifests["post-delete"])
	wantRefusal(t, "the uninstall hook", c.awaitJob(job), "")
	if err := c.wantRulesOn(); err != nil {
		t.Error(err)
	}
}
