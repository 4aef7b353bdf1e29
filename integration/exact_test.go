package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
	"github.com/ringfence-go/ringfence/rules"
)

const exactRules = `rules: [{name: many, limits: [10/h]}, {name: hot, limits: [500/h]}]`

// A door is one way into a cluster.
type door func(ctx context.Context, rule, key string, cost int64) (fleet.Answer, error)

// openDoors starts one cluster of limiterd processes and embedded nodes.
func openDoors(t *testing.T, processes, embedded int) (doors []door) {
	f := newFleet(t, exactRules)
	started := startCluster(t, f, processes)
	parsed, err := rules.Parse([]byte(exactRules))
	require.NoError(t, err)
	for _, n := range nodetest.Cluster(t, embedded, node.Config{Rules: parsed, Join: f.Seeds, Secret: f.Secret}) {
		doors = append(doors, func(ctx context.Context, rule, key string, cost int64) (fleet.Answer, error) {
			d, err := n.Allow(ctx, ringfence.Request{Rule: rule, Key: key, Cost: cost})
			return fleet.Answer{Allowed: d.Allowed, Degraded: d.Degraded, Remaining: d.Remaining}, err
		})
	}
	require.NoError(t, f.WaitSettled(t.Context(), processes+embedded, started...))
	for _, p := range started {
		doors = append(doors, p.Allow)
	}
	return doors
}

func TestEachKeyGetsExactlyItsLimit(t *testing.T) {
	for name, size := range map[string][2]int{"processes": {3, 0}, "embedded": {0, 3}, "both": {2, 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			doors := openDoors(t, size[0], size[1])
			var (
				callers  sync.WaitGroup
				mu       sync.Mutex
				admitted = map[string]int{}
			)
			for caller := range 100 {
				callers.Go(func() {
					random := rand.New(rand.NewPCG(uint64(caller), 0))
					for i := range 60 {
						rule, key := "many", fmt.Sprint((caller*40+i)%200)
						if i >= 40 {
							rule, key = "hot", "hot"
						}
						a, err := doors[random.IntN(len(doors))](t.Context(), rule, key, 1)
						if assert.NoError(t, err) && assert.False(t, a.Degraded) && a.Allowed {
							mu.Lock()
							admitted[key]++
							mu.Unlock()
						}
					}
				})
			}
			callers.Wait()
			want := map[string]int{"hot": 500}
			for key := range 200 {
				want[fmt.Sprint(key)] = 10
			}
			assert.Equal(t, want, admitted)
		})
	}
}

func TestHealthyHistoryIsLinearizable(t *testing.T) {
	t.Parallel()
	doors := openDoors(t, 3, 1)
	counter := porcupine.Model{
		Init: func() any { return int64(500) },
		Step: func(state, input, output any) (bool, any) {
			left, cost := state.(int64), input.(int64)
			if cost > left {
				return output == fleet.Answer{Remaining: left}, left
			}
			return output.(fleet.Answer).Allowed && !output.(fleet.Answer).Degraded, left - cost // what remains may be as of a loan
		},
	}
	for key := range 5 {
		var callers sync.WaitGroup
		history, began := make([]porcupine.Operation, 8*40), time.Now()
		for caller := range 8 {
			callers.Go(func() {
				for i := caller; i < len(history); i += 8 {
					cost, call := int64(1+i%5), time.Since(began)
					a, err := doors[i/8%len(doors)](t.Context(), "hot", fmt.Sprint(key), cost)
					assert.NoError(t, err)
					history[i] = porcupine.Operation{ClientId: caller, Input: cost, Output: a, Call: int64(call), Return: int64(time.Since(began))}
				}
			})
		}
		callers.Wait()
		require.True(t, porcupine.CheckOperations(counter, history))
		history[0].Output = fleet.Answer{Remaining: 500}
		require.False(t, porcupine.CheckOperations(counter, history), "the model must be able to fail")
	}
}
