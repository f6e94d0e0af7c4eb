// Package testenv gives tests the real programs and the private network that they need.
//
// A package whose tests touch the network calls Main from TestMain. Each such test then starts
// with Require, which skips it, with the reason, on a machine that cannot run it. With
// LB_TEST_REQUIRE=1 the test fails instead, so that a full run cannot pass by skipping.
package testenv

import (
	"os"
	"testing"
)

// Unavailable ends a test whose prerequisite is missing.
func Unavailable(t testing.TB, reason error) {
	t.Helper()
	if os.Getenv("LB_TEST_REQUIRE") == "1" {
		t.Fatalf("%v (LB_TEST_REQUIRE=1 forbids skipping)", reason)
	}
	t.Skip(reason)
}

// Program returns the path of a program, or ends the test.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := Find(name)
	if err != nil {
		Unavailable(t, err)
	}
	return path
}

// Require ends the test unless it runs in private namespaces and the programs are installed.
func Require(t testing.TB, programs ...string) {
	t.Helper()
	if err := Isolated(); err != nil {
		Unavailable(t, err)
	}
	for _, name := range programs {
		Program(t, name)
	}
}

// Main runs a package's tests in private namespaces. Where that is impossible it runs them in
// place, and Require gives the reason.
func Main(m *testing.M) {
	_ = Isolate() // Isolated keeps the error for Require.
	os.Exit(m.Run())
}
