package lab

import (
	"errors"
	"io"
	"maps"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// Stream is a flow of probes at a steady rate, like a call's media.
type Stream struct {
	flow   *Flow
	sent   atomic.Int64
	stop   func()
	sender sync.WaitGroup

	mu     sync.Mutex
	report StreamReport
	last   time.Time
}

// StreamReport is what became of a stream's probes.
type StreamReport struct {
	Sent, Answered int
	// LongestGap is the longest time between two answers.
	LongestGap time.Duration
	// Pods counts the answers of each pod. Last is the latest answer.
	Pods map[string]int
	Last Answer
}

// Lost is the number of probes with no answer.
func (r StreamReport) Lost() int { return r.Sent - r.Answered }

// Stream starts sending so many probes a second on one flow.
func (c Client) Stream(protocol Protocol, address netip.Addr, port uint16, perSecond int) *Stream {
	c.lab.t.Helper()
	done := make(chan struct{})
	s := &Stream{flow: c.Dial(protocol, address, port), stop: sync.OnceFunc(func() { close(done) })}
	s.report.Pods = map[string]int{}
	c.lab.t.Cleanup(s.stop)
	s.sender.Go(func() {
		ticker := time.NewTicker(time.Second / time.Duration(perSecond))
		defer ticker.Stop()
		for {
			s.sent.Add(1)
			_ = s.flow.send() // It counts as lost.
			select {
			case <-done:
				return
			case <-ticker.C:
			}
		}
	})
	go s.receive()
	return s
}

func (s *Stream) receive() {
	answered := map[int]bool{}
	for {
		answer, number, err := s.flow.receive()
		if errors.Is(err, net.ErrClosed) || errors.Is(err, io.EOF) {
			return
		}
		if err != nil || answered[number] {
			continue // An ICMP error ends no UDP stream.
		}
		answered[number] = true
		s.mu.Lock()
		if !s.last.IsZero() {
			s.report.LongestGap = max(s.report.LongestGap, time.Since(s.last))
		}
		s.last = time.Now()
		s.report.Answered++
		s.report.Pods[answer.Pod]++
		s.report.Last = answer
		s.mu.Unlock()
	}
}

// Report is the stream so far. Probes in flight count as lost.
func (s *Stream) Report() StreamReport {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := s.report
	report.Sent, report.Pods = int(s.sent.Load()), maps.Clone(report.Pods)
	return report
}

// Stop ends the stream, and gives the last probes a second to be answered.
func (s *Stream) Stop() StreamReport {
	s.stop()
	s.sender.Wait()
	for start := time.Now(); s.Report().Lost() > 0 && time.Since(start) < time.Second; {
		time.Sleep(10 * time.Millisecond)
	}
	s.flow.Close()
	return s.Report()
}
