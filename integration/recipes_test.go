package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRecipes(t *testing.T) {
	t.Parallel()
	read := func(pattern string) (text string) {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			text += string(data)
		}
		return text
	}
	plain := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	page, examples, blocks := read("../docs/recipes.md"), plain(read("../examples/*/*")), map[string][]string{}
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(page, -1) {
		if blocks[block[1]] = append(blocks[block[1]], block[2]); block[1] != "yaml" && block[1] != "console" {
			assert.True(t, strings.Contains(examples, plain(block[2])), "no example has %s", block[2])
		}
	}
	rules := strings.Join(blocks["yaml"], "---\n")
	for _, row := range regexp.MustCompile("(?m)\\| `([^`]+)` \\|$").FindAllStringSubmatch(page, -1) {
		rules += "  - {name: '" + row[1] + "', limits: [" + row[1] + "]}\n"
	}
	f := newFleet(t, rules)
	p, receipt := startCluster(t, f, 1)[0], ""
	steps := strings.Split(strings.Join(blocks["console"], ""), "$ limiterd ")[1:]
	require.Greater(t, len(steps), 10)
	for _, step := range steps {
		command, want, _ := strings.Cut(step, "\n")
		_, output := run(t, append(strings.Fields(strings.ReplaceAll(command, "RECEIPT", receipt)), "--http", p.HTTP, "--token-file", filepath.Join(f.Dir, "token"))...)
		found := regexp.MustCompile("^" + strings.NewReplacer("…", ".*", "RECEIPT", `(\S+)`).Replace(regexp.QuoteMeta(want)) + "$").FindStringSubmatch(output)
		if assert.NotNil(t, found, "%s gave %s", command, output) && len(found) > 1 {
			receipt = found[1]
		}
	}
}
