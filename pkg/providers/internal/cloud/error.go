package cloud

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Cause sorts the clouds' errors by what to do about them.
type Cause int

// The causes.
const (
	Unknown Cause = iota
	Denied
	Quota
	Throttled
	Unavailable
	Missing
	Taken
	Busy
)

var cures = map[Cause]string{
	Unknown:     "Check the Service and the cloud config against that message",
	Denied:      "Check the credentials, and grant them the permissions listed in docs/clouds.md",
	Quota:       "Raise that quota, or ask for fewer ports or source ranges",
	Throttled:   "The cloud is throttling requests, and this will be retried. If it lasts, raise the API's rate quota",
	Unavailable: "This will be retried. If it lasts, check the cloud's status, the route to its API, and that credentials can be fetched",
	Missing:     "Check that all that the cloud config names exists",
	Taken:       "If the one that exists is not this Service's, remove it; if it is, restore its tags or description",
	Busy:        "The cloud has not finished an earlier change, and this will be retried",
}

// Error is a failed call, worded for a Service's condition. It leaves out request
// IDs, so that a lasting fault does not rewrite the Service at each retry.
type Error struct {
	// Action completes "cannot".
	Action string
	// Code and Message are the cloud's own. Without them, Err speaks.
	Code, Message string
	Cause         Cause
	// Cure replaces the cause's usual one.
	Cure       string
	RetryAfter time.Duration
	Err        error
}

func (e *Error) Error() string {
	message := e.Message
	if e.Code == "" && message == "" {
		message = e.Err.Error()
		if network := (*net.OpError)(nil); errors.As(e.Err, &network) {
			message = network.Err.Error() // The rest names a source port, new each time.
		}
	}
	if e.Code != "" {
		message = e.Code + ": " + message
	}
	message = strings.TrimRight(strings.Join(strings.Fields(message), " "), ".:")
	if len(message) > 600 {
		message = strings.ToValidUTF8(message[:600], "") + " [cut]"
	}
	return "cannot " + e.Action + ": " + message + ". " + cmp.Or(e.Cure, cures[e.Cause])
}

func (e *Error) Unwrap() error { return e.Err }

// Unanswered describes the failure of a call that the API did not answer: the network
// failed, or the SDK found no credentials.
func Unanswered(action string, err error) *Error {
	if network := net.Error(nil); errors.As(err, &network) {
		return &Error{Action: action, Cause: Unavailable, Err: err}
	}
	return &Error{Action: action, Cure: "Check the credentials and the cloud config", Err: err}
}

// CauseOf is what an HTTP status says by itself.
func CauseOf(status int) Cause {
	switch {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return Denied
	case status == http.StatusNotFound:
		return Missing
	case status == http.StatusTooManyRequests:
		return Throttled
	case status >= 500 && status != http.StatusNotImplemented:
		return Unavailable
	}
	return Unknown
}

// RetryAfter is the pause that a response asks for.
func RetryAfter(header http.Header) time.Duration {
	seconds, _ := strconv.ParseUint(header.Get("Retry-After"), 10, 16)
	return time.Duration(seconds) * Tick
}

// Is reports whether err has one of the causes.
func Is(err error, causes ...Cause) bool {
	var failure *Error
	return errors.As(err, &failure) && slices.Contains(causes, failure.Cause)
}

// HasCode reports whether the cloud answered with one of the codes.
func HasCode(err error, codes ...string) bool {
	var failure *Error
	return errors.As(err, &failure) && slices.Contains(codes, failure.Code)
}

// Gone takes the error of a deletion, for which finding nothing is success.
func Gone(err error) error {
	if Is(err, Missing) {
		return nil
	}
	return err
}

// Advise gives err a cure that fits better than its cause's, unless the fault lies with the API itself.
func Advise(err error, cure string) error {
	var failure *Error
	if errors.As(err, &failure) && !Is(err, Denied, Quota, Throttled, Unavailable, Busy) {
		failure.Cure = cure
	}
	return err
}
