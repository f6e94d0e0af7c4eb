package testenv

import "time"

// Eventually calls check until it returns nil. When the time is up it ends the test with the last
// error, which should therefore say what was seen.
func Eventually(t T, within time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(within)
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", within, err)
		}
		time.Sleep(pause)
	}
}

// Consistently calls check over and over for a while, and ends the test at its first error.
func Consistently(t T, during time.Duration, check func() error) {
	t.Helper()
	for start := time.Now(); time.Since(start) < during; time.Sleep(50 * time.Millisecond) {
		if err := check(); err != nil {
			t.Fatalf("after %v: %v", time.Since(start).Round(time.Millisecond), err)
		}
	}
}
