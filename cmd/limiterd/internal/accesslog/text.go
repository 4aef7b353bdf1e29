package accesslog

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

const timeLayout = "2/Jan/2006:15:04:05 -0700"

var (
	errShape  = errors.New(`it is not of the form: client - user [time] "request"`)
	errTime   = errors.New("its time is not like [17/May/2015:10:05:03 +0000], between 1971 and 2200")
	errNumber = errors.New("it is not JSON, so --client-field must be a position, like 2, or last")
)

func parseText(text, clientField string) (l Line, err error) {
	text = strings.ReplaceAll(text, "\t", " ")
	// The user name is the client's to choose, and may hold brackets. Servers
	// escape its quotes, so the time is what stands before the first bare one.
	head, _, found := strings.Cut(text, `] "`)
	open := strings.LastIndex(head, " [")
	if !found || open < 0 {
		return l, errShape
	}
	if l.At, err = time.Parse(timeLayout, head[open+2:]); err != nil || !isPlausible(l.At) {
		return l, errTime
	}
	var scratch [16]string
	fields := appendFields(scratch[:0], head[:open])
	beforeTime := len(fields)
	fields = appendFields(append(fields, head[open+1:]), text[len(head)+2:])
	if clientField != "" {
		l.Client, err = numbered(fields, clientField)
		return l, err
	}
	i := clientAmong(fields[:beforeTime])
	if i >= 0 {
		l.Client, l.Field = clientIn(fields[i]), strconv.Itoa(i+1)
	}
	if l.Client == "" {
		return l, errClient
	}
	// A forwarded address is logged beside the peer's, or after the time, request, status,
	// size, referrer and user agent. There it is quoted, and an upstream's has a port.
	for j, field := range fields {
		isLast := j > beforeTime+5 && field[0] == '"' && strings.Count(field, ":") != 1
		if isLast || j == i+1 && !strings.HasSuffix(fields[i], ",") {
			if other := addressIn(field); other != "" && other != l.Client {
				l.Rival = strconv.Itoa(j + 1)
				break
			}
		}
	}
	return l, nil
}

// appendFields splits at spaces, but not between quotes.
func appendFields(fields []string, text string) []string {
	for text = strings.TrimLeft(text, " "); text != ""; text = strings.TrimLeft(text, " ") {
		var end int
		if text[0] == '"' {
			end = closingQuote(text)
		} else {
			end = strings.IndexByte(text, ' ')
		}
		if end < 0 {
			end = len(text)
		}
		fields, text = append(fields, text[:end]), text[end:]
	}
	return fields
}

// closingQuote returns the position after it, or -1.
func closingQuote(text string) int {
	for end := 1; ; {
		i := strings.IndexByte(text[end:], '"')
		if i < 0 {
			return -1
		}
		end += i + 1
		if escapes := end - 1 - len(strings.TrimRight(text[:end-1], `\`)); escapes%2 == 0 {
			return end
		}
	}
}

func numbered(fields []string, position string) (string, error) {
	n, err := strconv.Atoi(position)
	if position == "last" {
		n = len(fields)
	} else if err != nil || n < 1 {
		return "", errNumber
	}
	if n > len(fields) || clientIn(fields[n-1]) == "" {
		return "", errField
	}
	return clientIn(fields[n-1]), nil
}

// clientAmong passes over a virtual host, and over what syslog or a container runtime
// puts before a line. Behind those any word would pass for a host name, so it takes
// only an address. It gives -1 if there is no client.
func clientAmong(fields []string) int {
	if len(fields) < 3 {
		return -1
	}
	isAddress := func(i int) bool { return addressIn(fields[i]) != "" }
	switch {
	case isAddress(1) && (!isAddress(0) || strings.HasSuffix(fields[0], ":80") || strings.HasSuffix(fields[0], ":443")):
		return 1
	case fields[1] == "-", len(fields) == 3, isAddress(0):
		return 0
	case len(fields) == 4, len(fields) > 3 && fields[2] == "-":
		return 1
	}
	for i := 2; i < len(fields)-2; i++ {
		if isAddress(i) && (fields[i+1] == "-" || strings.HasSuffix(fields[i], ",")) {
			return i
		}
	}
	return -1
}

// otherFormat names a format that is known and not read, or is empty.
func otherFormat(text string) string {
	fields := strings.Fields(text)
	isTime := func(i int, cutset string) bool {
		_, err := time.Parse(time.RFC3339, strings.Trim(fields[i], cutset))
		return err == nil
	}
	switch {
	case len(fields) < 2:
	case slices.Contains([]string{"#Version:", "#Fields:", "#Software:"}, fields[0]):
		return "the W3C format of IIS and CloudFront"
	case strings.Contains(text, "haproxy["):
		return "HAProxy's own format"
	case len(fields) > 3 && isTime(1, "") && strings.HasPrefix(fields[2], "app/"):
		return "the format of an AWS load balancer"
	case fields[0][0] == '[' && isTime(0, "[]"):
		return "Envoy's text format"
	}
	return ""
}
