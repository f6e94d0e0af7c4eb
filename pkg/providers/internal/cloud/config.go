package cloud

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
)

// The strictest cloud's rule for what goes into a name or a tag.
var clusterName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$`)

// CheckCluster validates clusterName.
func CheckCluster(name string) error {
	if !clusterName.MatchString(name) {
		return fmt.Errorf("clusterName %q will not do: it marks this cluster's resources, so give it a name that no other cluster in the account has, "+
			"of at most 63 letters, digits and inner '-', '_' or '.'", name)
	}
	return nil
}

// Require reports a field that was left out. what completes "set it to".
func Require(field, value, what string) error {
	if strings.TrimSpace(value) == "" {
		return fmt.Errorf("%s is missing: set it to %s", field, what)
	}
	return nil
}

// CheckEndpoint validates an override of an API's address. Plain HTTP needs
// credentials that were given for it: those of the machine never travel in the clear.
func CheckEndpoint(field, endpoint, credentialsField string, hasCredentials bool) error {
	if endpoint == "" {
		return nil
	}
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Host == "" || parsed.Scheme != "https" && parsed.Scheme != "http" {
		return fmt.Errorf("%s %q is not a URL: write https://host/path, or leave it out", field, endpoint)
	}
	if parsed.Scheme == "http" && !hasCredentials {
		return fmt.Errorf("%s %q would send the default credentials in the clear: use https, or set %s", field, endpoint, credentialsField)
	}
	return nil
}

// Invalid joins all that is wrong with a driver's config, or gives nil.
func Invalid(driver string, faults ...error) error {
	if err := errors.Join(faults...); err != nil {
		return fmt.Errorf("invalid %s config: %w", driver, err)
	}
	return nil
}

// ReadToken reads a bearer token that something else keeps fresh.
func ReadToken(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		// Not wrapped: an errno passes for a network error, and would be retried as one.
		return "", fmt.Errorf("tokenFile: %s", err.Error())
	}
	token := strings.TrimSpace(string(content))
	if token == "" {
		return "", fmt.Errorf("tokenFile %s is empty: put an access token in it", path)
	}
	return token, nil
}
