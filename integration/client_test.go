//go:build unix

package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/client"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
)

// Each node goes in turn, so one of them is the client's.
func TestClientMovesOn(t *testing.T) {
	for name, end := range map[string]func(*fleet.Process) error{
		"kill":      func(p *fleet.Process) error { p.Kill(); return nil },
		"terminate": func(p *fleet.Process) error { return fleet.Terminate(p) },
		"freeze":    (*fleet.Process).Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, "rules: [{name: r, limits: [99/h]}]") // too small for credit, which a lost node would keep
			nodes := startCluster(t, f, 3)
			c, err := client.New(client.Config{Addrs: []string{nodes[0].GRPC, nodes[1].GRPC, nodes[2].GRPC}, Token: f.Token, Timeout: nodetest.Patience})
			require.NoError(t, err)
			defer c.Close()
			left := int64(99)
			spendEverywhere := func() {
				left--
				for key := range 20 {
					d, err := c.Allow(t.Context(), ringfence.Request{Rule: "r", Key: fmt.Sprint(key)})
					require.NoError(t, err)
					require.True(t, d.Remaining == left && !d.Degraded, "%+v", d)
				}
			}
			spendEverywhere()
			for i, p := range nodes {
				require.NoError(t, end(p))
				spendEverywhere()
				p.Kill()
				nodes[i], err = f.Start(p.Host)
				require.NoError(t, err)
				require.NoError(t, f.WaitSettled(t.Context(), 3, nodes...))
			}
		})
	}
}
