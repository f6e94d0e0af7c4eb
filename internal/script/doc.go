// Package script tests the controller's and the speakers' cores together, in memory and on a fake clock.
//
// The cores are the real ones. What surrounds them is a model: the API server, the Leases, gossip,
// the LAN, a BGP router, a cloud, and kernels that do just what their dataplane.State says.
//
// Each file in testdata is a script, and README.md lists their commands. TestSimulation makes up
// scripts from seeds, and holds each to the invariants. The package has nothing but tests.
package script
