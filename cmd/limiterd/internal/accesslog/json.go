package accesslog

import (
	"errors"
	"math"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

var errJSONTime = errors.New("it has no time between 1971 and 2200 under ts, StartUTC, start_time, time, timestamp or one of nginx's names")

// A role is what a field can tell. Of two fields that tell the same, the lower role wins.
type role uint8

const (
	resolvedClient role = iota // by a server that knows its proxies
	peer
	forwarded
	startTime
	otherTime
	wrapped // Docker keeps each line as a string
	roles
)

func roleOf(path string) role {
	switch path {
	case "request.client_ip", "ClientHost", "client_ip":
		return resolvedClient
	case "request.remote_ip", "request.remote_addr", "ClientAddr", "downstream_remote_address", "downstream_remote_address_without_port", "remote_addr", "remote_ip":
		return peer
	case "request.headers.X-Forwarded-For", "request_X-Forwarded-For", "x_forwarded_for", "x-forwarded-for", "http_x_forwarded_for":
		return forwarded
	case "ts", "StartUTC", "start_time", "msec":
		return startTime
	case "time", "time_iso8601", "time_local", "timestamp", "@timestamp":
		return otherTime
	case "log":
		return wrapped
	}
	return roles
}

type jsonField struct {
	path  string
	value gjson.Result
}

type jsonFields [roles + 1]jsonField

func (f *jsonFields) gather(prefix string, object gjson.Result) {
	object.ForEach(func(name, value gjson.Result) bool {
		switch path := prefix + name.Str; {
		case value.IsObject() && (path == "request" || path == "request.headers"):
			f.gather(path+".", value)
		case f[roleOf(path)].path == "" && value.Type != gjson.Null:
			f[roleOf(path)] = jsonField{path, value}
		}
		return true
	})
}

// textOf takes the first of a header's values.
func textOf(v gjson.Result) string {
	if v.IsArray() {
		v = v.Get("0")
	}
	return v.String()
}

func parseJSON(text, clientField string) (l Line, err error) {
	var f jsonFields
	f.gather("", gjson.Parse(text))
	if inner := f[wrapped].value.Str; inner != "" && gjson.Get(text, "stream").Exists() && !strings.Contains(inner, `"stream"`) {
		return ParseLine(strings.TrimSpace(inner), clientField)
	}
	if l.At = timeOf(f[startTime].value); !isPlausible(l.At) {
		if l.At = timeOf(f[otherTime].value); !isPlausible(l.At) {
			return l, errJSONTime
		}
	}
	if clientField != "" {
		if l.Client = clientIn(textOf(gjson.Get(text, clientField))); l.Client == "" {
			return l, errField
		}
		return l, nil
	}
	for _, r := range []role{resolvedClient, peer} {
		if l.Client == "" {
			l.Client, l.Field = clientIn(textOf(f[r].value)), f[r].path
		}
	}
	if l.Client == "" {
		return l, errClient
	}
	if other := addressIn(textOf(f[forwarded].value)); other != "" && other != l.Client {
		l.Rival = f[forwarded].path
	}
	return l, nil
}

// timeOf reads a date, or a number of seconds, milliseconds or nanoseconds since 1970.
func timeOf(v gjson.Result) time.Time {
	for _, layout := range []string{time.RFC3339, timeLayout} {
		if at, err := time.Parse(layout, v.Str); err == nil {
			return at
		}
	}
	micros := v.Float() * 1e6
	for range 3 {
		if micros >= 1e16 { // after the year 2286
			micros /= 1000
		}
	}
	return time.UnixMicro(int64(math.Round(min(max(micros, 0), 1e16)))).UTC()
}
