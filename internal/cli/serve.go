package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/lb-controller/lb-controller/internal/healthz"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/logqueue"
	"github.com/lb-controller/lb-controller/internal/version"
)

// daemonFlags are the flags that the controller and the speaker share.
type daemonFlags struct {
	kubeconfig       string
	namespace        string
	metalLBNamespace string
	metricsAddress   string
	logLevel         string
	profiling        bool
}

func (f *daemonFlags) register(cmd *cobra.Command, metricsAddress string) {
	flags := cmd.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig file; by default KUBECONFIG, or the Pod's own account")
	flags.StringVar(&f.namespace, "namespace", "", "namespace of the pools, advertisements and LoadBalancers (required)")
	flags.StringVar(&f.metalLBNamespace, "metallb-namespace", "metallb-system", "namespace to read metallb.io objects from; empty to read none")
	flags.StringVar(&f.metricsAddress, "metrics-address", metricsAddress, "address of /metrics, /healthz and /readyz; empty for none")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.BoolVar(&f.profiling, "profiling", false, "serve /debug/pprof at the metrics address")
	cobra.CheckErr(cmd.MarkFlagRequired("namespace"))
}

// daemon is what a long-running command starts with.
type daemon struct {
	config  *rest.Config
	log     *slog.Logger
	metrics *prometheus.Registry
}

// serve sets up logs, finds the API server, and serves metrics and probes until ctx ends.
func (f *daemonFlags) serve(ctx context.Context, component string, checks healthz.Checks) (daemon, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.logLevel)); err != nil {
		return daemon{}, exitError{code: 2, err: fmt.Errorf("--log-level %q is not debug, info, warn or error", f.logLevel)}
	}
	output := logqueue.New(os.Stderr)
	cobra.OnFinalize(func() { output.Flush(time.Second) })
	d := daemon{
		log:     slog.New(slog.NewJSONHandler(output, &slog.HandlerOptions{Level: level})),
		metrics: healthz.NewRegistry(),
	}
	slog.SetDefault(d.log)
	// The client library's debug output may hold objects, so it never gets the debug level.
	klog.SetSlogLogger(slog.New(slog.NewJSONHandler(output, &slog.HandlerOptions{Level: max(level, slog.LevelInfo)})))

	config, err := kube.LoadConfig(f.kubeconfig)
	if err != nil {
		return daemon{}, err
	}
	d.config = config
	if os.Getenv("GOGC") == "" {
		// The heap is mostly long-lived, and the default would leave half of it idle.
		debug.SetGCPercent(20)
	}
	if !f.profiling {
		runtime.MemProfileRate = 0
	}
	d.log.Info("starting", "component", component, "version", version.String(), "namespace", f.namespace)
	if f.metricsAddress != "" {
		go healthz.Serve(ctx, f.metricsAddress, checks.Handler(d.metrics, f.profiling), d.log)
	}
	return d, nil
}
