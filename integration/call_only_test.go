package integration

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/internal/testkit/nodetest"
	"github.com/ringfence-go/ringfence/node"
)

func TestFleetThatOnlyCallsIsReplacedWhole(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "rules: []")
	holders := startCluster(t, f, 3)
	before, err := holders[0].Status(t.Context())
	require.NoError(t, err)
	for _, left := range []int64{6, 2} {
		instances := nodetest.Cluster(t, 8, node.Config{CallOnly: true, Join: f.Seeds, Secret: f.Secret})
		for i := range 200 {
			d, err := instances[i%8].Allow(t.Context(), ringfence.Request{Key: fmt.Sprint(i), Cost: 4, Limits: limitertest.Limits("10/h")})
			require.NoError(t, err)
			require.True(t, !d.Degraded && d.Remaining == left, "%+v", d)
		}
		code, output := run(t, "status", "--http", holders[1].HTTP, "--token-file", filepath.Join(f.Dir, "token"))
		assert.Zero(t, code)
		assert.Contains(t, output, "of which 3 hold counts")
		request.Together(len(instances), func(i int) { assert.NoError(t, instances[i].Close()) })
	}
	after, err := holders[0].Status(t.Context())
	require.NoError(t, err)
	assert.Equal(t, before.Epoch, after.Epoch)
}
