package gcp

import (
	"context"
	"errors"
	"net/http"
	"path"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// causes has the reasons of HTTP errors and the codes of operations, folded to one spelling.
var causes = map[string]cloud.Cause{
	"ratelimitexceeded":              cloud.Throttled,
	"userratelimitexceeded":          cloud.Throttled,
	"quotaexceeded":                  cloud.Quota,
	"alreadyexists":                  cloud.Taken,
	"resourcealreadyexists":          cloud.Taken,
	"resourcenotready":               cloud.Busy,
	"conditionnotmet":                cloud.Busy,
	"resourceinusebyanotherresource": cloud.Unknown,
}

func failure(action string, status int, code, message string) *cloud.Error {
	cause, known := causes[strings.ToLower(strings.ReplaceAll(code, "_", ""))]
	if !known {
		cause = cloud.CauseOf(status)
	}
	return &cloud.Error{Action: action, Code: code, Message: message, Cause: cause}
}

func explain(action string, err error) error {
	if err == nil {
		return nil
	}
	var answer *googleapi.Error
	if !errors.As(err, &answer) {
		return cloud.Unanswered(action, err)
	}
	code := http.StatusText(answer.Code)
	if len(answer.Errors) > 0 {
		code = answer.Errors[0].Reason
	}
	explained := failure(action, answer.Code, code, answer.Message)
	explained.RetryAfter, explained.Err = cloud.RetryAfter(answer.Header), err
	return explained
}

// try makes a call, again if need be: this SDK never retries by itself.
func try(ctx context.Context, action string, call func() error) error {
	return cloud.Retry(ctx, func() error { return explain(action, call()) }, cloud.Throttled, cloud.Unavailable)
}

type pager[Call, Page any] interface {
	PageToken(string) Call
	Context(context.Context) Call
	Do(...googleapi.CallOption) (Page, error)
}

// list retries page by page: under throttling, a long list that started over would never end.
func list[Call pager[Call, Page], Page, Item any](ctx context.Context, what string, call Call, read func(Page) (items []Item, next string)) ([]Item, error) {
	var all []Item
	for call = call.Context(ctx); ; {
		var page Page
		err := try(ctx, "list "+what, func() (err error) {
			page, err = call.Do()
			return err
		})
		if err != nil {
			return nil, err
		}
		items, next := read(page)
		if all = append(all, items...); next == "" {
			return all, nil
		}
		call = call.PageToken(next)
	}
}

type mutation[Call any] interface {
	RequestId(string) Call
	Context(context.Context) Call
	Do(...googleapi.CallOption) (*compute.Operation, error)
}

// write makes a change and waits for it. The request ID makes it safe to send twice.
func write[Call mutation[Call]](ctx context.Context, p *pass, action string, call Call) error {
	call = call.RequestId(uuid.NewString()).Context(ctx)
	var operation *compute.Operation
	err := try(ctx, action, func() (err error) {
		operation, err = call.Do()
		return err
	})
	if err != nil {
		return err
	}
	return p.await(ctx, action, operation)
}

func remove[Call mutation[Call]](ctx context.Context, p *pass, what string, call Call) error {
	return cloud.Advise(cloud.Gone(write(ctx, p, "delete "+what, call)), "If something else was made to use it, remove that first")
}

func (p *pass) await(ctx context.Context, action string, operation *compute.Operation) error {
	// Wait may return before the operation is done.
	err := cloud.Poll(ctx, "the operation to "+action, func() (bool, error) {
		if operation.Status == "DONE" {
			return true, nil
		}
		err := try(ctx, "wait for the operation to "+action, func() error {
			latest, err := p.wait(ctx, operation)
			if err == nil {
				operation = latest
			}
			return err
		})
		return operation.Status == "DONE", err
	})
	if err != nil || operation.Error == nil || len(operation.Error.Errors) == 0 {
		return err
	}
	first := operation.Error.Errors[0]
	return failure(action, int(operation.HttpErrorStatusCode), first.Code, first.Message)
}

func (p *pass) wait(ctx context.Context, operation *compute.Operation) (*compute.Operation, error) {
	switch {
	case operation.Zone != "":
		return p.api.ZoneOperations.Wait(p.Project, path.Base(operation.Zone), operation.Name).Context(ctx).Do()
	case operation.Region != "":
		return p.api.RegionOperations.Wait(p.Project, p.Region, operation.Name).Context(ctx).Do()
	}
	// Firewall rules are the only global resources, and live with the network.
	return p.api.GlobalOperations.Wait(p.NetworkProject, operation.Name).Context(ctx).Do()
}

// relative cuts a link down to "projects/...": the API takes that, and answers with whole URLs.
func relative(link string) string {
	return link[max(strings.Index(link, "projects/"), 0):]
}
