package capabilities_test

import (
	"fmt"
	"log"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func ExampleDecide() {
	request := capabilities.Request{
		Listeners:  []capabilities.Listener{{Span: ports.Span{Protocol: ports.UDP, Range: ports.Range{First: 7000, Last: 7079}}, Target: 7000}},
		Ranged:     true,
		Forwarding: capabilities.NAT,
		AllowSplit: true,
	}
	profile, err := capabilities.Builtin().Profile("aws-nlb")
	if err != nil {
		log.Fatal(err)
	}
	plan := capabilities.Decide(request, profile)
	fmt.Println(plan.Verdict)
	for _, part := range plan.Parts {
		fmt.Println(part.Index, part.Listeners)
	}
	// Output:
	// Split
	// 0 [7000-7049/udp]
	// 1 [7050-7079/udp]
}
