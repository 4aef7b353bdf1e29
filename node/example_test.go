package node_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/node"
)

func Example() {
	ctx := context.Background()
	n, err := node.Start(ctx, node.Config{
		Rules: []ringfence.Rule{{Name: "vendor", Limits: []ringfence.Limit{{Count: 2, Window: time.Minute}}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer n.Close()

	for range 3 {
		d, err := n.Allow(ctx, ringfence.Request{Rule: "vendor", Key: "acme"})
		fmt.Println(d.Allowed, d.Remaining, err)
	}
	// Output:
	// true 1 <nil>
	// true 0 <nil>
	// false 0 <nil>
}

// The count outlives the node that took the calls.
func Example_cluster() {
	ctx := context.Background()
	start := func(seeds ...string) *node.Node {
		n, err := node.Start(ctx, node.Config{
			Bind: "127.0.0.1:0", Join: seeds, Secret: "known to every node of this cluster",
			Rules: []ringfence.Rule{{Name: "vendor", Limits: []ringfence.Limit{{Count: 10, Window: time.Hour}}}},
		})
		if err == nil {
			err = n.WaitReady(ctx)
		}
		if err != nil {
			log.Fatal(err)
		}
		return n
	}
	first := start()
	d, _ := first.Allow(ctx, ringfence.Request{Rule: "vendor", Key: "acme", Cost: 4})
	fmt.Println(d.Remaining)

	second := start(first.Addr())
	defer second.Close()
	fmt.Println(first.Close())
	d, _ = second.Allow(ctx, ringfence.Request{Rule: "vendor", Key: "acme"})
	fmt.Println(d.Remaining)
	// Output:
	// 6
	// <nil>
	// 5
}
