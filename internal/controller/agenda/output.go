package agenda

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

// Output is all that one step wants done. Each Write and Call must be answered, in any order.
type Output struct {
	Writes        []*Write
	Calls, Cancel []*Call
	Events        []Event
	// WakeAt is when the next step is due if nothing happens. It is zero for never.
	WakeAt time.Time

	// The rest is for metrics. Failed has a kind for each failure that is worth counting.
	Failed []string
	// Recount says by how many each count of Services has changed.
	Recount map[Tally]int
	// Degraded says which of these are now true, and which no longer.
	Degraded map[Degraded]bool
	// Pools is nil unless it and InvalidObjects were worked out anew.
	Pools          map[string]allocator.Usage
	InvalidObjects int
}

func newOutput() Output { return Output{Recount: map[Tally]int{}, Degraded: map[Degraded]bool{}} }

// Verb is what a Write does.
type Verb string

// The verbs. An Event is created only if it does not exist.
const (
	Create       Verb = "create"
	Update       Verb = "update"
	UpdateStatus Verb = "update status"
	Patch        Verb = "patch"
	PatchStatus  Verb = "patch status"
	Delete       Verb = "delete"
)

// Write is one request to the API server.
type Write struct {
	Verb Verb
	// Object names its kind by its Go type. With no namespace it is in the controller's.
	// Its resourceVersion, if it has one, is a precondition of a Delete.
	Object runtime.Object
	// Patch is a JSON merge patch.
	Patch []byte
	// Done gets the object as written, unless it was deleted or there is an error.
	Done func(written runtime.Object, err error)
}

// Send asks for a write.
func (o *Output) Send(w *Write) { o.Writes = append(o.Writes, w) }

// Raced reports whether a write lost a race. That is normal: the watch is about to say what changed.
func Raced(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

// Call is a piece of work for the cloud. Run touches no state, so any goroutine may run it.
type Call struct {
	Service Key
	// Routine calls may be due for all Services at once, and wait for their turn. What a user asked for does not.
	Routine bool
	Run     func(context.Context, providers.Provider) error
	Done    func(error)
}

// Event is a Kubernetes Event on a Service.
type Event struct {
	Service               *corev1.Service
	Type, Reason, Message string
}

// Tally is the labels under which a Service is counted.
type Tally struct{ Verdict, Reason string }

// Degraded says that a Service has that condition, with this reason.
type Degraded struct {
	Service Key
	Reason  string
}
