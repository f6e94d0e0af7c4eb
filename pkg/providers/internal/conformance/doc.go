// Package conformance is the one suite that every cloud driver must pass.
//
// Each driver runs through its real SDK, over HTTP, against internal/fakecloud, with
// plans from the real capability profiles. The suite is a single package because a
// binary that links the four SDKs is slow to build.
package conformance
