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
