package core

import "testing"

func TestClasslessServiceThatHasAnAddressDoesNotWaitForACloud(t *testing.T) {
	f := newFixture(t, "192.0.2.1-192.0.2.9")
	f.changes.Nodes[theNode].ProviderID = "k3s://node"
	f.apply("migrated", 80, "", "192.0.2.1")
	f.apply("fresh", 80, "")
	f.apply("classed", 80, "").Spec.LoadBalancerClass = new("lb-controller.dev/lb")
	f.step()
	f.has("migrated", "192.0.2.1")
	f.has("classed", "192.0.2.2")
	if f.entry("fresh").Plan != nil {
		t.Error("a new Service without a class did not wait")
	}
}

func TestExchangeInAnEditThatChangesLabelsToo(t *testing.T) {
	f := newFixture(t, "192.0.2.1-192.0.2.2")
	f.apply("a", 80, "")
	f.apply("b", 80, "")
	f.store("a", "b")
	f.apply("a", 80, asksFor("192.0.2.2")+", labels: {version: two}", "192.0.2.1")
	f.store("a")
	f.apply("b", 80, asksFor("192.0.2.1")+", labels: {version: two}", "192.0.2.2")
	f.store("a", "b")
	f.has("a", "192.0.2.2")
	f.has("b", "192.0.2.1")
}
