//go:build netns

package integration

import (
	"testing"

	"github.com/ringfence-go/ringfence/internal/chaos"
)

// As root: go test -tags netns -exec 'unshare --net --mount' -run TestPartitions ./integration
func TestPartitions(t *testing.T) {
	for _, s := range chaos.PartitionScenarios() {
		t.Run(s.Name, func(t *testing.T) { play(t, s) })
	}
}
