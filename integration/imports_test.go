package integration

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// What a program links is what it must build, ship and patch.
func TestImportRules(t *testing.T) {
	heavy := []string{"redis", "envoyproxy", "prometheus", "opentelemetry", "yaml", "kong", "testify", "/cmd/"}
	for pkg, forbidden := range map[string][]string{
		"":                   {"."},
		"/window":            {"."},
		"/internal/protocol": {"grpc", "memberlist"},
		"/internal/cluster":  {"/internal/replica", "/internal/caller"},
		"/internal/replica":  {"/internal/caller"},
		"/internal/caller":   {"/internal/replica"},
		"/client":            append(heavy, "/node/", "memberlist"),
		"/httplimit":         append(heavy, "/node/", "grpc"),
		"/grpclimit":         append(heavy, "/node/"),
		"/redislimit":        {"/node/", "grpc", "memberlist"},
		"/admin":             {"redis", "envoyproxy", "yaml", "kong", "/cmd/"},
		"/node":              heavy,
	} {
		output, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", module+pkg).Output()
		require.NoError(t, err)
		deps := strings.Fields(string(output))
		require.Contains(t, deps, module+pkg)
		for _, dep := range deps {
			for _, word := range forbidden {
				assert.NotContains(t, strings.TrimPrefix(dep, module)+"/", word, "ringfence%s links %s", pkg, dep)
			}
		}
	}
}
