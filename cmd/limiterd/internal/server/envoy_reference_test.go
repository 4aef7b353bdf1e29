//go:build reference

package server_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/config"
	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
)

// These read envoyproxy/ratelimit's own test files, which are not in this repository.
func referenceFiles(t *testing.T, pattern string) []string {
	files, err := filepath.Glob(filepath.Join(os.Getenv("RINGFENCE_TESTDATA"), "envoy", pattern))
	require.NoError(t, err)
	require.NotEmpty(t, files, "RINGFENCE_TESTDATA must name the folder of reference data")
	return files
}

func TestReferenceFilesAreRefusedWithTheirCause(t *testing.T) {
	causes := map[string]string{
		"bad_limit_unit": `unit "foo"`, "bad_yaml": "unexpected end", "duplicate_key": "same key and value", "empty_domain": "domain is empty",
		"empty_key": "key is empty", "misspelled_key": `"ratelimit"`, "misspelled_key2": `"requestsperunit"`, "non_map_list": "must be a map",
		"non_string_key": `"0.25"`, "replaces_empty": "empty name", "replaces_self": "replace itself", "unlimited_with_unit": "cannot have a unit",
	}
	require.Len(t, referenceFiles(t, "invalid/*"), len(causes))
	for name, cause := range causes {
		_, err := config.Load(referenceFiles(t, "invalid/"+name+".yaml"), config.Options{})
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, ": line ")
	}
	_, err := config.Load(referenceFiles(t, "valid"), config.Options{})
	assert.ErrorContains(t, err, `domain "test-domain" is already defined`)
}

func TestReferenceLookUps(t *testing.T) {
	scripts := map[string]string{
		"basic_config": `
			key1=something; key1=value1; key2=value2 subkey=subvalue; key5=value5 subkey5=subvalue; key2=value3 => OK, none, none, none, none, none
			key1=value1 subkey1=something; key1=value1 subkey1=subvalue1 => OK, 4 of 5/SECOND, 9 of 10/SECOND
			key2=something; key2=value2; key3=foo; key4=foo              => OK, 19 of 20/MINUTE, 29 of 30/MINUTE, 0 of 1/HOUR, 0 of 1/DAY
			key6=foo; key7=unspecified_value; key7=another_value         => OK, unlimited, 69 of 70/MINUTE, 69 of 70/MINUTE`,
		"wildcard": `
			noVal=foo1; wild=foo1; wild=foo2; nestedWild=val1 wild=goo2       => OK, 19 of 20/MINUTE, 19 of 20/MINUTE, 19 of 20/MINUTE, 19 of 20/MINUTE
			midWild=barab; midWild=barb; multiWild=foo123bar456baz            => OK, 19 of 20/MINUTE, 19 of 20/MINUTE, 9 of 10/MINUTE
			wild=bar; noWild=foo1; midWild=bara; midWild=xbarb                => OK, none, none, none, none
			multiWild=foobarbaz; multiWild=foo123baz; multiWild=bar456baz     => OK, 9 of 10/MINUTE, none, none`,
		"shadowmode_config": `
			key1=value1 subkey1=subvalue1 +11; key2=something +21 => OK, 0 of 10/SECOND, 0 of 20/MINUTE
			key1=value1 subkey1=something +6; key2=value2 +31     => OVER_LIMIT, over 5/SECOND, over 30/MINUTE`,
		"share_threshold": `
			files=files/a; file=test1; file=test2; path=path/a file=file/a type=t  => OK, 99 of 100/MINUTE, 49 of 50/MINUTE, 99 of 100/MINUTE, 119 of 120/MINUTE
			files=files/b; file=test3; path=path/b file=file/a type=t              => OK, 98 of 100/MINUTE, 98 of 100/MINUTE, 118 of 120/MINUTE
			path=path/a file=file/b type=t; files=top/a files=nested/a             => OK, 119 of 120/MINUTE, 299 of 300/MINUTE
			files=top/b files=nested/b; midpath=/api/x/v1; multiroute=svc1ep2rpc   => OK, 298 of 300/MINUTE, 99 of 100/MINUTE, 49 of 50/MINUTE`,
		"metadata": `key1=value1 subkey1=x; key2=x => OK, 4 of 5/SECOND, 19 of 20/MINUTE`,
		"example": `
			foo=a bar=banned                                             => OVER_LIMIT, over 0/MINUTE
			foo=a bar=banned; source_cluster=proxy destination_cluster=override => OK, none, 1 of 2/MINUTE
			qux=a; service=service_1; service=service_2                  => OK, unlimited, 0 of 1/MINUTE, 1 of 2/MINUTE
			service=service_1; service=service_2                         => OK, over 1/MINUTE, 0 of 2/MINUTE
			service=service_1; service=service_2                         => OVER_LIMIT, over 1/MINUTE, over 2/MINUTE`,
	}
	require.Len(t, referenceFiles(t, "valid/*"), len(scripts))
	for name, script := range scripts {
		rules := load(t, referenceFiles(t, "valid/"+name+".yaml")[0])
		start(t, server.Config{Rules: rules}, false).play(rules().Envoy.Domains()[0], script)
	}
}
