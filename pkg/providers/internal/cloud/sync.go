package cloud

import (
	"maps"
	"slices"
)

// Sync brings one kind of resource in line, by key. It updates those that exist,
// which may free quota, and then creates those that are missing. It returns the
// surplus, for the caller to remove once nothing refers to it. A nil update
// suits a kind whose key says all there is to say.
func Sync[Want, Have any](want map[string]Want, have map[string]Have, create func(Want) error, update func(Want, Have) error) ([]Have, error) {
	var missing []Want
	for _, key := range slices.Sorted(maps.Keys(want)) {
		existing, found := have[key]
		if !found {
			missing = append(missing, want[key])
		} else if update != nil {
			if err := update(want[key], existing); err != nil {
				return nil, err
			}
		}
	}
	if err := Each(missing, create); err != nil {
		return nil, err
	}
	return Except(have, want), nil
}

// Except gives the values of from whose keys are not in other, ordered by key.
func Except[A, B any](from map[string]A, other map[string]B) []A {
	var rest []A
	for _, key := range slices.Sorted(maps.Keys(from)) {
		if _, found := other[key]; !found {
			rest = append(rest, from[key])
		}
	}
	return rest
}

// Steps runs each step until one fails.
func Steps(steps ...func() error) error {
	return Each(steps, func(step func() error) error { return step() })
}

// Each calls do with each item until it fails.
func Each[T any](items []T, do func(T) error) error {
	for _, item := range items {
		if err := do(item); err != nil {
			return err
		}
	}
	return nil
}

// Index keys items.
func Index[T any](items []T, key func(T) string) map[string]T {
	index := make(map[string]T, len(items))
	for _, item := range items {
		index[key(item)] = item
	}
	return index
}

// Filter gives the items to keep, in a new slice.
func Filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// Find gives the first item that matches.
func Find[T any](items []T, match func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i], true
	}
	return item, false
}

// Map converts each item.
func Map[A, B any](items []A, convert func(A) B) []B {
	var converted []B
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

// SameSet reports whether a and b hold the same strings, in any order.
func SameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// Value reads an SDK's optional field.
func Value[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}
