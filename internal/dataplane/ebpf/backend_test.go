package ebpf

import (
	"errors"
	"log/slog"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/hooks"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// bpffs is shared by all nodes. It ends with the tests' private mount namespace.
var bpffs = sync.OnceValues(func() (string, error) {
	const dir = "/run/bpffs"
	if err := testenv.Isolated(); err != nil {
		return "", err
	}
	return dir, errors.Join(os.Mkdir(dir, 0o700), unix.Mount("bpf", dir, "bpf", 0, ""))
})

// driverWith lets a test change each node's options.
func driverWith(change func(node string, options *Options)) dataplanetest.Driver {
	return dataplanetest.Driver{
		Programs: true,
		New: func(node string, wake func(), log *slog.Logger) (dataplane.Backend, error) {
			dir, err := bpffs()
			if err != nil {
				return nil, err
			}
			inner, err := nftables.New(nftables.Options{Wake: wake, Log: log})
			if err != nil {
				return nil, err
			}
			options := Options{Wake: wake, Log: log.With("node", node), Key: func() []byte { return []byte("secret") }, hooks: &hooks.Options{Mounts: []string{dir}}}
			change(node, &options)
			return New(options, inner), nil
		},
		Cleanup: func(string) error {
			dir, err := bpffs()
			if err != nil {
				return err
			}
			return errors.Join(cleanup(hooks.Options{Mounts: []string{dir}}), nftables.Cleanup())
		},
	}
}

var driver = driverWith(func(string, *Options) {})

func TestSuite(t *testing.T) { dataplanetest.Run(t, driver) }
