//go:build docker

package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/testkit/fleet"
	"github.com/ringfence-go/ringfence/internal/testkit/invariant"
)

type composition struct {
	*testing.T
	fleet   *fleet.Fleet
	load    *fleet.Load
	project string
	nodes   map[string]*fleet.Process // by container
}

func (c *composition) run(args ...string) string {
	c.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = c.Output()
	output, err := cmd.Output()
	require.NoError(c, err, "%v: %s", args, output)
	return strings.TrimSpace(string(output))
}

func (c *composition) compose(args ...string) string {
	return c.run(append([]string{"docker-compose", "-f", "../deploy/compose.yaml", "-p", c.project}, args...)...)
}

// settle attaches to each running container but the given ones, and waits for them.
func (c *composition) settle(except ...string) (containers []string) {
	var nodes []*fleet.Process
	for id := range strings.FieldsSeq(c.run("docker", "ps", "-q", "--filter", "label=com.docker.compose.project="+c.project)) {
		if len(except) > 0 && id == except[0] {
			continue
		}
		if c.nodes[id] == nil {
			ip := c.run("docker", "inspect", "-f", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", id)
			c.nodes[id] = c.fleet.Attach(fleet.Host{Name: id, HTTP: ip + ":8080"})
			defer c.load.Drive(c.nodes[id], 3, 5*time.Millisecond, func() (rule, key string) { return "rate", fmt.Sprint(rand.IntN(4)) })
		}
		containers, nodes = append(containers, id), append(nodes, c.nodes[id])
	}
	require.NoError(c, c.fleet.WaitSettled(c.Context(), len(nodes), nodes...))
	return containers
}

// disturb lets the load do some work, then applies a fault to a container.
func (c *composition) disturb(id string, args ...string) {
	goal := len(c.load.Records()) + 500
	require.Eventually(c, func() bool { return len(c.load.Records()) > goal }, time.Minute, 20*time.Millisecond)
	c.run(args...)
	c.nodes[id].Detach()
	delete(c.nodes, id)
}

func TestCompose(t *testing.T) {
	f := newFleet(t, "rules: [{name: rate, limits: [20/s]}, {name: quota, limits: [10/h]}]")
	c := &composition{
		T: t, fleet: f, load: fleet.NewLoad(t.Context()), project: fmt.Sprint("ringfence", os.Getpid()),
		nodes: map[string]*fleet.Process{},
	}
	for _, name := range []string{"", "rules.yaml", "secret", "token"} {
		require.NoError(t, os.Chmod(filepath.Join(f.Dir, name), 0o755)) // the containers are not root
	}
	t.Setenv("RULES_DIR", f.Dir)
	t.Setenv("SECRETS_DIR", f.Dir)
	t.Setenv("IMAGE", c.project)
	defer func() {
		if t.Failed() {
			t.Log(c.compose("logs"))
		}
		c.compose("down", "--volumes", "--rmi", "all", "--timeout", "1")
	}()
	defer c.load.Stop()
	c.compose("up", "--detach", "--build")
	containers := c.settle()
	require.Len(t, containers, 3)
	assert.Equal(t, "65532:65532", c.run("docker", "inspect", "-f", "{{.Config.User}}", containers[0]))
	spend := func(cost int64) {
		for key := range 100 {
			c.load.Call(c.nodes[containers[key%len(containers)]], "quota", fmt.Sprint(key), cost)
		}
	}
	spend(4)

	c.compose("up", "--detach", "--no-recreate", "--scale", "limiterd=5")
	containers = c.settle()
	require.Len(t, containers, 5)
	// Docker gives out the lowest free address, so only before any container has
	// gone does one that is reconnected get its own back.
	network := c.project + "_default"
	c.disturb(containers[0], "docker", "network", "disconnect", network, containers[0])
	c.settle(containers[0])
	c.run("docker", "network", "connect", "--alias", "limiterd", network, containers[0])
	containers = c.settle()
	c.disturb(containers[0], "docker", "kill", containers[0])
	containers = c.settle()
	c.disturb(containers[0], "docker", "stop", containers[0])
	containers = c.settle()
	require.Len(t, containers, 3)

	for _, p := range c.nodes {
		p.Detach()
	}
	survivors := invariant.Tally(fleet.History(c.load.Records(), func(r fleet.Record) bool { return c.nodes[r.Process.Name] == r.Process }))
	require.NoError(t, survivors.Exact())
	clear(c.nodes)
	c.run(append([]string{"docker", "restart"}, containers...)...)
	containers = c.settle()
	spend(3)
	for _, p := range c.nodes {
		p.Detach()
	}
	clear(c.nodes)
	c.compose("down")
	c.compose("up", "--detach")
	containers = c.settle()
	spend(3)
	spend(1)
	c.load.Stop()

	history := func(rule string) []invariant.Call {
		return fleet.History(c.load.Records(), func(r fleet.Record) bool { return r.Rule == rule })
	}
	quota := invariant.Check(invariant.Limit{Count: 10, Window: time.Hour}, history("quota"))
	require.NoError(t, quota.Exact())
	assert.Equal(t, 100, quota.Denied)
	require.NoError(t, invariant.Check(invariant.Limit{Count: 20, Window: time.Second, Slack: 5 * time.Second}, history("rate")).Safe())
}
