package accesslog_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/accesslog"
)

// Whatever a line holds, its client is safe to print and to use as a key.
func FuzzParseLine(f *testing.F) {
	for _, client := range []string{"192.0.2.1", "[2001:db8::1]:80", "fe80::1%\x1b", "example.com:443 host.example", "1.1.1.1, 2.2.2.2", "\x1b[0m"} {
		f.Add(client + ` - - [01/Mar/2030:10:00:20 +0100] "GET / HTTP/1.1" 200 5`)
	}
	f.Add(`{"ts":1767607200.25,"request":{"client_ip":"192.0.2.1"}}`)
	f.Fuzz(func(t *testing.T, line string) {
		if l, err := accesslog.ParseLine(line, ""); err == nil {
			client, at := l.Client, l.At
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
		"shop.example 192.0.2.1 -":                               "192.0.2.1",
		"10.0.0.8:443 192.0.2.1 - -":                             "192.0.2.1",
		`"192.0.2.1" - -`:                                        "192.0.2.1",
		`"192.0.2.1, 10.0.0.1" - -`:                              "192.0.2.1",
		"192.0.2.1,10.0.0.1 - -":                                 "192.0.2.1",
		"host.example - 192.0.2.9 -":                             "host.example",
		"Mar  1 10:00:20 10.0.0.5 nginx: 192.0.2.1 - -":          "192.0.2.1",
		"<134>1 2030-03-01T10:00:20Z web nginx - - - ::1 - ann":  "::1",
		"2030-03-01T10:00:20.5Z stdout F 192.0.2.1 - -":          "192.0.2.1",
		"web-1  | 192.0.2.1, 10.0.0.1 - -":                       "192.0.2.1",
		"2030-03-01T10:00:20+01:00 web1 nginx: host.example - -": "",
	} {
		l, err := accesslog.ParseLine(head+rest, "")
		require.Equal(t, want, l.Client, head)
		require.Empty(t, l.Rival, head)
		require.Equal(t, want == "", err != nil, head)
	}
}

func TestSecondAddressIsARival(t *testing.T) {
	const middle = ` [01/Mar/2030:10:00:20 +0100] "GET /a b HTTP/1.1" 200 5 "-" "a \" 192.0.2.7"`
	for line, rival := range map[string]string{
		"10.0.0.1 192.0.2.1 - -" + middle:                                                                  "2",
		"10.0.0.1 - -" + middle + ` "192.0.2.1, 10.0.0.2"`:                                                 "10",
		"10.0.0.1 - -" + middle + ` 0.002 "192.0.2.1"`:                                                     "11",
		"10.0.0.1 - -" + middle + ` "-" "10.0.0.9:8080"`:                                                   "",
		"10.0.0.1 - -" + middle + ` "10.0.0.1"`:                                                            "",
		`{"msec":"1767607200.5","remote_addr":"10.0.0.1","http_x_forwarded_for":"192.0.2.1"}`:              "http_x_forwarded_for",
		`{"ts":1767607200,"request":{"remote_ip":"10.0.0.1","headers":{"X-Forwarded-For":["192.0.2.1"]}}}`: "request.headers.X-Forwarded-For",
	} {
		l, err := accesslog.ParseLine(line, "")
		require.NoError(t, err, line)
		require.Equal(t, []string{"10.0.0.1", rival}, []string{l.Client, l.Rival}, line)
		if rival != "" {
			l, err = accesslog.ParseLine(line, rival)
			require.NoError(t, err)
			require.Equal(t, "192.0.2.1", l.Client, line)
		}
	}
}

func TestJSONLogs(t *testing.T) {
	const nginx = `{"time_local":"01/Mar/2030:11:00:00 +0100","remote_addr":"192.0.2.1"}`
	for _, line := range []string{
		`{"ts":1898589600.0,"request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","headers":{"X-Forwarded-For":["192.0.2.1"]}}}`,
		`{"ts":1898589600000,"request":{"remote_ip":"192.0.2.1"}}`,
		`{"ClientAddr":"192.0.2.1:5","time":"2030-03-01T10:00:09Z","StartUTC":"2030-03-01T10:00:00Z"}`,
		`{"start_time":"2030-03-01T10:00:00.000Z","x_forwarded_for":null,"downstream_remote_address":"[::ffff:192.0.2.1]:5"}`,
		nginx, "2030-03-01T10:00:07Z stdout F " + nginx, `{"log":` + strconv.Quote(nginx+"\n") + `,"stream":"stdout","time":"2030-03-01T10:00:07Z"}`,
	} {
		l, err := accesslog.ParseLine(line, "")
		require.NoError(t, err, line)
		require.Equal(t, "192.0.2.1 2030-03-01 10:00:00 ", l.Client+" "+l.At.UTC().Format(time.DateTime)+" "+l.Rival, line)
	}
}
