// Package allocator gives Services addresses and ports from pools.
package allocator

// Pool is a set of addresses.
type Pool struct{ Name string }
