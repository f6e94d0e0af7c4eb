package aws

import (
	"context"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

func explain(action string, err error) error {
	if err == nil {
		return nil
	}
	var answer smithy.APIError
	if !errors.As(err, &answer) {
		return cloud.Unanswered(action, err)
	}
	code := answer.ErrorCode()
	failure := &cloud.Error{Action: action, Code: code, Message: answer.ErrorMessage(), Err: err}
	// The encoded part is new each time.
	failure.Message, _, _ = strings.Cut(failure.Message, " Encoded authorization failure message")
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	var response *smithyhttp.ResponseError
	switch {
	case throttled:
		failure.Cause = cloud.Throttled
	case strings.HasPrefix(code, "TooMany"), strings.HasSuffix(code, "LimitExceeded"):
		failure.Cause = cloud.Quota
	case strings.HasSuffix(code, "NotFound"):
		failure.Cause = cloud.Missing
	case strings.Contains(code, "Duplicate"):
		failure.Cause = cloud.Taken
	case code == "ResourceInUse", code == "DependencyViolation":
		failure.Cause, failure.Cure = cloud.Busy, "This will be retried. If it lasts, remove whatever else was made to use it"
	case errors.As(err, &response):
		failure.Cause = cloud.CauseOf(response.HTTPStatusCode())
	}
	return failure
}

// call makes a request. The SDK retries it when throttled.
func call[In, Out, Option any](ctx context.Context, action string, operation func(context.Context, In, ...Option) (Out, error), input In) (Out, error) {
	output, err := operation(ctx, input)
	return output, explain(action, err)
}

// write makes a change. The APIs are eventually consistent, so what was just made may be missing for a moment.
func write[In, Out, Option any](ctx context.Context, action string, operation func(context.Context, In, ...Option) (Out, error), input In) (output Out, err error) {
	err = cloud.Retry(ctx, func() error {
		output, err = call(ctx, action, operation, input)
		return err
	}, cloud.Missing)
	return output, err
}

// remove deletes a resource, which a balancer that was just deleted may hold for a while.
func remove[In, Out, Option any](ctx context.Context, what string, operation func(context.Context, In, ...Option) (Out, error), input In) error {
	return cloud.Gone(cloud.Retry(ctx, func() error {
		_, err := call(ctx, "delete "+what, operation, input)
		return err
	}, cloud.Busy))
}

type paginator[Page, Option any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...Option) (Page, error)
}

func list[Page, Option, Item any](ctx context.Context, what string, pages paginator[Page, Option], items func(Page) []Item) ([]Item, error) {
	var all []Item
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, explain("list "+what, err)
		}
		all = append(all, items(page)...)
	}
	return all, nil
}
