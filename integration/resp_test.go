package integration

import (
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
)

// A round makes 6 calls on each of 50 keys whose buckets hold 10, and counts those that pass.
type round func() (passed int)

// throughAKill has a client go on while one of the other nodes is killed.
func throughAKill(t *testing.T, connect func(addr, token string) round) (f *fleet.Fleet, nodes []*fleet.Process, ask round) {
	t.Parallel()
	f = newFleet(t, "rules: []")
	nodes = startCluster(t, f, 3)
	ask = connect(nodes[0].RESP, f.Token)
	assert.Equal(t, 300, ask())
	nodes[1].Kill()
	assert.Equal(t, 200, ask())
	assert.Zero(t, ask())
	return f, nodes, ask
}

func TestGoRedis(t *testing.T) {
	f, nodes, ask := throughAKill(t, func(addr, token string) round {
		c := redis.NewClient(&redis.Options{Addr: addr, Password: token})
		t.Cleanup(func() { assert.NoError(t, c.Close()) })
		return func() (passed int) {
			for i := range 300 {
				reply, err := c.Do(t.Context(), "CL.THROTTLE", fmt.Sprint("key", i%50), 9, 1, 3600).Int64Slice()
				require.NoError(t, err)
				passed += 1 - int(reply[0])
			}
			return passed
		}
	})
	nodes[0].Kill()
	for i := range 2 {
		_, err := f.Start(nodes[i].Host)
		require.NoError(t, err)
	}
	require.NoError(t, f.WaitSettled(t.Context(), 3, f.Running()...))
	assert.Zero(t, ask(), "its own node has been killed too")
}

func TestRueidis(t *testing.T) {
	throughAKill(t, func(addr, token string) round {
		c, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, Password: token})
		require.NoError(t, err)
		t.Cleanup(c.Close)
		return func() (passed int) {
			var commands rueidis.Commands
			for i := range 300 {
				commands = append(commands, c.B().ClThrottle().Key(fmt.Sprint("key", i%50)).MaxBurst(9).CountPerPeriod(1).Period(3600).Build())
			}
			for _, result := range c.DoMulti(t.Context(), commands...) {
				reply, err := result.AsIntSlice()
				require.NoError(t, err)
				passed += 1 - int(reply[0])
			}
			return passed
		}
	})
}
