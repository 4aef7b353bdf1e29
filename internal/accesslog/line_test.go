package accesslog_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/internal/accesslog"
)

// Whatever a line holds, its client is safe to print and to use as a key.
func FuzzParseLine(f *testing.F) {
	for _, client := range []string{"192.0.2.1", "[2001:db8::1]:80", "fe80::1%\x1b", "example.com:443 host.example", "1.1.1.1, 2.2.2.2", "\x1b[0m"} {
		f.Add(client + ` - - [01/Mar/2030:10:00:20 +0100] "GET / HTTP/1.1" 200 5`)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if client, at, err := accesslog.ParseLine(line); err == nil {
			require.Equal(t, `"`+client+`"`, strconv.QuoteToASCII(client))
			require.NotEmpty(t, client)
			require.Less(t, len(client), 256)
			require.Positive(t, at.Unix())
		}
	})
}

func TestClientIsFoundBehindWhatCollectorsAdd(t *testing.T) {
	const rest = ` [01/Mar/2030:10:00:20 +0100] "GET / HTTP/1.1" 200 5`
	for head, want := range map[string]string{
		"example.com:443 host.example - -":                       "host.example",
		"host.example - 192.0.2.9 -":                             "host.example",
		"Mar  1 10:00:20 10.0.0.5 nginx: 192.0.2.1 - -":          "192.0.2.1",
		"<134>1 2030-03-01T10:00:20Z web nginx - - - ::1 - ann":  "::1",
		"2030-03-01T10:00:20.5Z stdout F 192.0.2.1 - -":          "192.0.2.1",
		"web-1  | 192.0.2.1, 10.0.0.1 - -":                       "192.0.2.1",
		"2030-03-01T10:00:20+01:00 web1 nginx: host.example - -": "",
	} {
		client, _, err := accesslog.ParseLine(head + rest)
		require.Equal(t, want, client, head)
		require.Equal(t, want == "", err != nil, head)
	}
}
