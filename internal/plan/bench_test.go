package plan

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/internal/manifest"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// BenchmarkThousandServices goes from YAML to JSON. Half the Services allow a split, which is the costly case.
func BenchmarkThousandServices(b *testing.B) {
	var input strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&input, `---
apiVersion: v1
kind: Service
metadata:
  name: s-%d
  annotations: {lb-controller.dev/ports: %d-%d/udp, lb-controller.dev/allow-split: "%t"}
spec:
  type: LoadBalancer
  ports: [{name: tcp, port: 5060}, {name: udp, port: 5060, protocol: UDP}]
`, i, 10000+i, 10100+i+i%3*1000, i%2 == 0)
	}
	all := capabilities.Builtin().Profiles()
	for name, profiles := range map[string][]capabilities.Profile{"metal": all[:1], "all": all} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				objects, err := manifest.Read([]string{"-"}, strings.NewReader(input.String()))
				if err != nil {
					b.Fatal(err)
				}
				if err := Make(objects, Options{Profiles: profiles}).WriteJSON(io.Discard); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
