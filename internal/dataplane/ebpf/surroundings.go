package ebpf

import (
	"errors"
	"net/netip"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/uplinks"
)

// surroundings follows the node's links and routes, and what they mean for the Services' addresses.
type surroundings struct {
	finder  *uplinks.Finder
	watcher *uplinks.Watcher
	// network is what the maps are written for. Run leaves a newer one in surveyed.
	network, surveyed *network
	// routed are the addresses that need the programs for their gateway.
	routed map[netip.Addr]bool
	// noGateway says why an address's packets leave by the wrong link.
	noGateway map[netip.Addr]string
}

// open calls changed, from another goroutine, when the watcher has news.
func (s *surroundings) open(changed func()) error {
	var finderErr, watcherErr error
	s.routed, s.noGateway = map[netip.Addr]bool{}, map[netip.Addr]string{}
	s.finder, finderErr = uplinks.Open()
	s.watcher, watcherErr = uplinks.Watch(changed)
	return errors.Join(finderErr, watcherErr)
}

func (s *surroundings) close() {
	if s.watcher != nil {
		s.watcher.Close()
	}
	if s.finder != nil {
		s.finder.Close()
	}
}

// update keeps the last network if there is no newer one.
func (s *surroundings) update(cluster *dataplane.Cluster, clusterChanged, withPaths bool) (err error) {
	if s.surveyed != nil {
		s.network, s.surveyed = s.surveyed, nil
	}
	if s.finder == nil || s.network != nil && !clusterChanged && withPaths == (s.network.paths != nil) {
		return nil
	}
	// A dump is interrupted when links change during it.
	for range 5 {
		var n *network
		if n, err = survey(s.finder, cluster, s.network, 0, withPaths); err == nil {
			s.network = n
			return nil
		}
	}
	return err
}

func (s *surroundings) findWays(addresses map[netip.Addr]*dataplane.Address, cluster *dataplane.Cluster) {
	if s.network == nil {
		return
	}
	for ip, address := range addresses {
		way, problem := s.network.wayOut(ip, address, cluster)
		mark(s.routed, ip, way.Way == programs.WayGateway)
		if s.noGateway[ip] = problem; problem == "" {
			delete(s.noGateway, ip)
		}
	}
}
