package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/printable"
)

// clusterFlags are those of the commands that look at a running cluster.
type clusterFlags struct{ kubeconfig, context, namespace, controllerNamespace string }

func (f *clusterFlags) register(cmd *cobra.Command, namespaceUsage string) {
	flags := cmd.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig file; by default KUBECONFIG, or the Pod's own account")
	flags.StringVar(&f.context, "context", "", "kubeconfig context to use")
	flags.StringVarP(&f.namespace, "namespace", "n", "", namespaceUsage)
	flags.StringVar(&f.controllerNamespace, "controller-namespace", "", "namespace of the controller; by default it is searched for")
}

// connect also gives the namespace of the current context, or of the Pod.
func (f *clusterFlags) connect(command string) (*kube.Client, string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, "", fmt.Errorf("no cluster to talk to; set KUBECONFIG or --kubeconfig: %w", err)
	}
	config.WarningHandler, config.Timeout = rest.NoWarnings{}, time.Minute
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, "", err
	}
	client, err := kube.NewClient(config, command, f.controllerNamespace)
	return client, namespace, err
}

func serviceKey(arg, namespace string) (kube.Key, error) {
	switch parts := strings.Split(arg, "/"); {
	case len(parts) > 2 || slices.Contains(parts, ""):
		return kube.Key{}, fmt.Errorf("%q is not a Service; write NAME or NAMESPACE/NAME", arg)
	case len(parts) == 1:
		return kube.Key{Namespace: namespace, Name: arg}, nil
	case parts[0] == "svc" || parts[0] == "service": // as kubectl writes it
		return kube.Key{Namespace: namespace, Name: parts[1]}, nil
	default:
		return kube.Key{Namespace: parts[0], Name: parts[1]}, nil
	}
}

// printReport writes a report as text or as json.
func printReport(out io.Writer, format string, report fmt.Stringer) error {
	if format == "text" {
		_, err := io.WriteString(out, report.String())
		return err
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(report); err != nil {
		return err
	}
	_, err := io.WriteString(out, printable.JSON(encoded.String()))
	return err
}
