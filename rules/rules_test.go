package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/testkit/limitertest"
	"github.com/ringfence-go/ringfence/rules"
)

const file = `# Quotas
rules:
  - name: vendor
    limits: [50/s, 100000/day]  # both
    overrides:
      acme: [500/s]
      007: 1 per hour
      internal-*: unlimited
  - name: reports
    limits:
      - {count: 1_000_000, window: 30d, buckets: 30}
      - {count: 9, per: month, zone: UTC}
      - {in_flight: 2, lease: 5s}
    on_degraded: Deny
  - &local
    name: café
    scope: local
    shadow: yes
    limits: 150/s
  - <<: *local
    name: twin
`

func ExampleParse() {
	parsed, _ := rules.Parse([]byte("rules: [{name: vendor, limits: [3 per minute]}]"))
	fmt.Println(parsed[0].Name, parsed[0].Limits)
	_, err := rules.Parse([]byte("rules:\n  - name: vendor\n    limits: [0/s]"))
	fmt.Println(err)
	// Output:
	// vendor [3/min]
	// line 3: limit "0/s": count 0 is not between 1 and 1000000000000000
}

func TestFileAsEditorsSaveIt(t *testing.T) {
	limits := limitertest.Limits
	want := []ringfence.Rule{
		{Name: "vendor", Limits: limits("50/s", "100000/day"), Overrides: []ringfence.Override{
			{Key: "acme", Limits: limits("500/s")}, {Key: "007", Limits: limits("1/h")}, {Key: "internal-*", Unlimited: true},
		}},
		{Name: "reports", Limits: []ringfence.Limit{{Count: 1e6, Window: 720 * time.Hour, Buckets: 30},
			{Count: 9, Per: ringfence.Month, Zone: time.UTC}, {Count: 2, InFlight: true, Window: 5 * time.Second},
		}, OnDegraded: ringfence.Deny},
		{Name: "café", Limits: limits("150/s"), Scope: ringfence.Local, Shadow: true},
		{Name: "twin", Limits: limits("150/s"), Scope: ringfence.Local, Shadow: true},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean": file, "CRLF": strings.ReplaceAll(file, "\n", "\r\n"), "byte-order mark": "\uFEFF" + file, "UTF-16": utf16,
		"no last newline": strings.TrimSpace(file), "trailing spaces": strings.ReplaceAll(file, "\n", "  \n"),
		"document marks": "---\n" + file + "---\n", "two documents": strings.Replace(file, "  - name: reports", "---\nrules:\n  - name: reports", 1),
	} {
		got, err := rules.Parse([]byte(text))
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestErrorsGiveLineAndCause(t *testing.T) {
	const head = "rules:\n  - name: a\n"
	for text, want := range map[string]string{
		"":                                       "line 1: the file is empty",
		"rule: []":                               `line 1: unknown field "rule"`,
		"rules:\n  a: 1/s":                       "line 2: rules must be a list",
		"rules:\n  - limits: [1/s]":              "line 2: a rule needs a name",
		head:                                     `line 2: rule "a" has no limits`,
		head + "\tlimits: [1/s]":                 "line 3: found a tab",
		head + "  limits: [1/s]":                 "line 3: did not find expected '-'",
		head + "    limits: [1/s\n\n":            "flow sequence that starts on line 3",
		"```yaml\n" + head:                       "line 1: found character",
		head + "    limit: [1/s]":                `line 3: unknown field "limit" in a rule; it may have accept_loss_after, block_for, except, ipv6_prefix, key, limits,`,
		head + "    # caf\xe9\n    limits: 1/s":  "line 3: invalid trailing UTF-8 octet (value: 10); save the file as UTF-8",
		head + "    name: b":                     "line 3: this key of a rule repeats the one on line 2",
		head + "    limits: [1,000/s]":           "line 3: limit \"1\" has no window; inside [ ] a comma splits a number",
		head + "    limits:\n    - 1/s\n    - x": `line 5: limit "x"`,
		head + "    limits: [1/m, 2/60s]":        "line 3: limits 1/min and 2/min have the same window",
		head + "    limits: [{count: 1}]":        "line 3: a limit needs a count and a window",
		head + "    limits: [{buckets: 0}]":      "line 3: buckets must be",
		head + "    limits: [{window: 60}]":      `line 3: window "60" needs`,
		head + "    scope: cluster":              `line 3: scope is "cluster"; it must be one of global, local`,
		head + "    shadow: maybe":               "line 3: shadow must be true or false",
		head + "    overrides: {a*b: 1/s}":       `line 3: override: "*" may stand only at the end`,
		head + "    limits: from_request\n    key: client_address": "line 2: rule \"a\" is for a gateway",
		head + "    overrides: {a: []}":                            "line 3: override: give either limits or unlimited",
		"rules:\n\t- name: a":                                      "line 2: found a tab",
		"rules:\n  - name:\u00a0a\n    limits: 1/s":                "line 2: there is a no-break space",
		head + "\u00a0\u00a0  limits: 1/s":                         "line 3: there is a no-break space",
		"apiVersion: v1\nkind: ConfigMap":                          `line 2: this is a Kubernetes object of the kind "ConfigMap"`,
		head + "    limits: 1000/M":                                "line 3: limit \"1000/M\": the unit M is ambiguous",
		head + "    limits: {window: 3M}":                          "line 3: the unit M is ambiguous",
		head + "    match: {method: '!OPTIONS'}":                   "line 3: \"!OPTIONS\" can never match, as ! does not negate; list what it excludes under except",
		head + "    match: {method: ANY}":                          "line 3: method \"ANY\" should be",
		head + "    match: {host: 'a b'}":                          "line 3: host",
		head + "    match: {path: '/v[0-9]'}":                      "line 3: path",
		head + "    match: {path: '/{a...}/b'}":                    "line 3: path",
		head + "    match: {path: '/a{b}'}":                        "line 3: path",
		head + "    ipv6_prefix: 129":                              "line 3: ipv6_prefix must be",

		head + "    limits: 1/s\n    key: {param: id}":                                                           "line 2: the key is the parameter \"id\", so every path",
		head + "    limits: 1/s\n    without_key: skip":                                                          "line 2: without_key is for",
		head + "    limits: 1/s\n    match: {path: /a/b, method: HEAD}\n    except: {path: '/{x}', method: GET}": "line 2: an exception covers every request",
		head + "    limits: 1/s\n  - {name: a, limits: 1/s}":                                                     `line 4: rule "a" is already defined on line 2`,
		`rules: [{name: "\e[31m", limits: 1/s}]`:                                                                 `name "\x1b[31m" holds a character that cannot be printed`,
	} {
		_, err := rules.Parse([]byte(text))
		assert.ErrorContains(t, err, want, text)
	}
}

func TestOversizedFilesAreRefused(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	for text, want := range map[string]string{
		bomb: "more than 2000000 values", "a: &a [*a]": "nested more than",
		strings.Repeat("[", 100) + strings.Repeat("]", 100): "nested more than",
		strings.Repeat("[", 1<<20):                          "depth",
		strings.Repeat("#", 9<<20):                          "larger than 8 MiB",
	} {
		_, err := rules.Parse([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestAcceptLossAfter(t *testing.T) {
	parsed, err := rules.Parse([]byte("rules: [{name: a, limits: [1/s], on_degraded: deny, accept_loss_after: 1min}]"))
	require.NoError(t, err)
	assert.Equal(t, time.Minute, parsed[0].AcceptLossAfter)
	for fields, cause := range map[string]string{"accept_loss_after: 1min": "needs on_degraded: deny", "on_degraded: deny, accept_loss_after: soon": "soon"} {
		_, err = rules.Parse([]byte("rules: [{name: a, limits: [1/s], " + fields + "}]"))
		assert.ErrorContains(t, err, cause)
	}
}
