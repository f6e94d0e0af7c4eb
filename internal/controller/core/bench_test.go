package core

import (
	"fmt"
	"testing"
)

func withServices(b *testing.B, count int) *fixture {
	f := newFixture(b, "10.0.0.0/16")
	f.objects[0].Object["spec"].(map[string]any)["probe"] = false
	for i := range count {
		f.apply(fmt.Sprint("s", i), 80, "")
	}
	for f.step(); len(f.stored) < count; {
		for name := range f.waiting {
			f.store(name[len("default."):])
		}
	}
	return f
}

func BenchmarkColdStart(b *testing.B) {
	for _, count := range []int{1000, 10000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				withServices(b, count)
			}
		})
	}
}

func BenchmarkOneEdit(b *testing.B) {
	for _, count := range []int{1000, 10000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			f := withServices(b, count)
			for i := 0; b.Loop(); i++ {
				f.apply("s0", 81+i%2, "")
				f.store("s0")
			}
		})
	}
}
